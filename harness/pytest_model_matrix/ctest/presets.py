"""A test preset of CMakePresets.json, as the flags and variables that it stands for."""

import json
import os
import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_model_matrix.ctest.regex import to_python
from pytest_model_matrix.errors import HarnessError, suggest

Preset = dict[str, Any]

_FILES = ("CMakePresets.json", "CMakeUserPresets.json")
_MACRO = re.compile(r"\$(|env|penv|vendor)\{([^}]*)\}")
_NOT_INHERITED = ("name", "hidden", "inherits", "description", "displayName")
_WITH_VALUES = {
    "configuration": "--build-config",
    "filter.include.name": "--tests-regex",
    "filter.include.label": "--label-regex",
    "filter.exclude.name": "--exclude-regex",
    "filter.exclude.label": "--label-exclude",
    "filter.exclude.fixtures.any": "--fixture-exclude-any",
    "filter.exclude.fixtures.setup": "--fixture-exclude-setup",
    "filter.exclude.fixtures.cleanup": "--fixture-exclude-cleanup",
    "output.outputJUnitFile": "--output-junit",
    "output.outputLogFile": "--output-log",
    "execution.resourceSpecFile": "--resource-spec-file",
    "execution.timeout": "--timeout",
    "execution.showOnly": "--show-only",
}
_SWITCHES = {
    "filter.include.useUnion": "--union",
    "output.quiet": "--quiet",
    "execution.stopOnFailure": "--stop-on-failure",
    "execution.scheduleRandom": "--schedule-random",
}


@dataclass(frozen=True)
class TestPreset:
    build: Path
    flags: list[str]
    env: dict[str, str]


class Presets:
    def __init__(self, source: Path) -> None:
        self._source = source
        self._presets: dict[str, dict[str, Preset]] = {"configurePresets": {}, "testPresets": {}}
        self._read_files: set[Path] = set()
        files = [source / name for name in _FILES if (source / name).is_file()]
        if not files:
            raise HarnessError(
                f"there is no {_FILES[0]} in {source}; run this in the project's source folder"
            )
        for file in files:
            self._read(file)

    def available(self) -> list[str]:
        shown = (name for name, preset in self._presets["testPresets"].items() if not preset.get("hidden"))
        return [name for name in shown if self._is_enabled(name)]

    def test_preset(self, name: str) -> TestPreset:
        if name not in (available := self.available()):
            hint = suggest(name, available) or f"; there are: {', '.join(available) or 'none'}"
            raise HarnessError(f"--preset: no usable test preset {name!r} in {self._source}{hint}")
        preset, configure, macros = self._resolved(name)
        if preset.get("overwriteConfigurationFile") or _at(preset, "execution.testPassthroughArguments"):
            raise HarnessError(
                f"--preset {name}: overwriteConfigurationFile and testPassthroughArguments are not supported"
            )
        folder = self._macros(configure, configure, configure).expand(configure.get("binaryDir", ""))
        env = {key: macros.variable(key) for key, value in macros.env.items() if value is not None}
        return TestPreset(self._source / folder, [macros.expand(it) for it in _flags(preset)], env)

    def _read(self, file: Path) -> None:
        if file.resolve() in self._read_files:
            return
        self._read_files.add(file.resolve())
        try:
            document = json.loads(file.read_text(encoding="utf-8-sig"))
            for section, known in self._presets.items():
                known |= {it["name"]: it | {"fileDir": file.parent} for it in document.get(section, [])}
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise HarnessError(f"{file}: the presets cannot be read: {error}") from None
        for included in document.get("include", []):
            self._read(file.parent / self._macros({"fileDir": file.parent}, {}, {}).expand(included))

    def _inherited(self, section: str, name: str, heirs: tuple[str, ...] = ()) -> Preset:
        if name in heirs or name not in self._presets[section]:
            raise HarnessError(f"{self._source}: {section}: {name!r} is missing, or inherits from itself")
        preset = self._presets[section][name]
        parents = preset.get("inherits", [])
        for parent in [parents] if isinstance(parents, str) else parents:
            base = self._inherited(section, parent, (*heirs, name))
            unset = (*_NOT_INHERITED, *(["condition"] if base.get("condition") is None else []))
            preset = _merged({key: value for key, value in base.items() if key not in unset}, preset)
        return preset

    def _resolved(self, name: str) -> tuple[Preset, Preset, "_Macros"]:
        preset = self._inherited("testPresets", name)
        configure = self._inherited("configurePresets", preset.get("configurePreset", ""))
        inherits = preset.get("inheritConfigureEnvironment", True)
        return preset, configure, self._macros(preset, configure, configure if inherits else {})

    def _is_enabled(self, name: str) -> bool:
        preset, _, macros = self._resolved(name)
        return macros.holds(preset.get("condition"))

    def _macros(self, preset: Preset, configure: Preset, giver: Preset) -> "_Macros":
        values = {
            "sourceDir": self._source.as_posix(),
            "sourceParentDir": self._source.parent.as_posix(),
            "sourceDirName": self._source.name,
            "presetName": preset.get("name", ""),
            "configurePresetName": configure.get("name", ""),
            "generator": configure.get("generator", ""),
            "hostSystemName": platform.system(),
            "fileDir": preset["fileDir"].as_posix(),
            "dollar": "$",
            "pathListSep": os.pathsep,
        }
        return _Macros(values, giver.get("environment", {}) | preset.get("environment", {}))


@dataclass(frozen=True)
class _Macros:
    values: Mapping[str, str]
    env: Mapping[str, str | None]

    def expand(self, text: str, within: tuple[str, ...] = ()) -> str:
        def value(macro: re.Match[str]) -> str:
            space, name = macro.groups()
            if space == "env":
                return self.variable(name, within)
            if space == "penv":
                return os.environ.get(name, "")
            if space or name not in self.values:
                raise HarnessError(f"--preset {self.values['presetName']}: unknown macro {macro[0]}")
            return self.values[name]

        return _MACRO.sub(value, text)

    def variable(self, name: str, within: tuple[str, ...] = ()) -> str:
        if name in within:
            raise HarnessError(f"--preset {self.values['presetName']}: $env{{{name}}} is made of itself")
        text = self.env.get(name)
        return os.environ.get(name, "") if text is None else self.expand(text, (*within, name))

    def holds(self, condition: Any) -> bool:
        match condition:
            case None | bool():
                return condition is not False
            case {"type": "const", "value": value}:
                return bool(value)
            case {"type": "not", "condition": inner}:
                return not self.holds(inner)
            case {"type": "anyOf" | "allOf" as kind, "conditions": inner}:
                return (any if kind == "anyOf" else all)(map(self.holds, inner))
            case {"type": "equals" | "notEquals" as kind, "lhs": left, "rhs": right}:
                return (self.expand(left) == self.expand(right)) is (kind == "equals")
            case {"type": "inList" | "notInList" as kind, "string": text, "list": items}:
                return (self.expand(text) in map(self.expand, items)) is (kind == "inList")
            case {"type": "matches" | "notMatches" as kind, "string": text, "regex": pattern}:
                return bool(re.search(to_python(self.expand(pattern)), self.expand(text))) is (
                    kind == "matches"
                )
        raise HarnessError(f"--preset {self.values['presetName']}: unknown condition {json.dumps(condition)}")


def _merged(base: Preset, own: Preset) -> Preset:
    whole = ("condition", "index", "fixtures", "repeat")  # CMake takes these from one preset alone
    both = (key for key in base if isinstance(base[key], dict) and isinstance(own.get(key), dict))
    return base | own | {key: _merged(base[key], own[key]) for key in both if key not in whole}


def _at(preset: Any, path: str) -> Any:
    for key in path.split("."):
        preset = preset.get(key) if isinstance(preset, dict) else None
    return preset


def _flags(preset: Preset) -> Iterator[str]:
    values = {flag: _at(preset, path) for path, flag in _WITH_VALUES.items()}
    yield from (f"{flag}={value}" for flag, value in values.items() if value not in (None, ""))
    yield from (flag for path, flag in _SWITCHES.items() if _at(preset, path))
    if (jobs := _at(preset, "execution.jobs")) is not None:
        yield f"--parallel={jobs or 0}"
    if _at(preset, "output.verbosity") in ("verbose", "extra"):
        yield "--verbose"
    if (action := _at(preset, "execution.noTestsAction")) in ("error", "ignore"):
        yield f"--no-tests={action}"
    if repeat := _at(preset, "execution.repeat"):
        yield f"--repeat={repeat.get('mode')}:{repeat.get('count')}"
    if isinstance(index := _at(preset, "filter.include.index"), dict):
        numbers = [
            *(index.get(key, "") for key in ("start", "end", "stride")),
            *index.get("specificTests", []),
        ]
        index = ",".join(map(str, numbers))
    if index:
        yield f"--tests-information={index}"

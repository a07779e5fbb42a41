"""A matrix file with the files that it includes."""

import glob
import os
import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from msgspec import Struct

from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.matrix import nodes
from pytest_model_matrix.matrix.nodes import Invalid, Mapping, Node, Place, Problems, Scalar, read_yaml

VERSION = "1"
MAX_INCLUDE_DEPTH = 32
NAMED_SECTIONS = ("options", "assets", "models", "datasets", "templates", "tests")
TOP_LEVEL_KEYS = (
    "version",
    "include",
    "jobs",
    "timeout",
    "resources",
    "opt_in",
    "defaults",
    "overrides",
    *NAMED_SECTIONS,
)

_SECTIONS_OF_TESTS = ("tests", "templates", "overrides")
_OUR_SECTIONS = (*_SECTIONS_OF_TESTS, "assets", "models", "datasets")
_USUAL_KEYS = {
    *("command", "script", "kind", "name", "args", "env", "cwd", "timeout", "labels", "matrix", "when"),
    *("model", "graph", "dataset", "inputs", "expect", "data", "needs", "pass_regex", "fail_regex"),
}
_TESTS_SECTION = re.compile(r"^tests:\s*\n\s+[^\s#-]", re.MULTILINE)
_SECTION_OR_TEST = re.compile(
    rf"(?i)\b({'|'.join(_OUR_SECTIONS)}|test|quant_model)\b['\"]?\s*([:=]|$)|^include:", re.MULTILINE
)


class Document(Struct, eq=False):
    path: Path
    sections: dict[str, Node]
    parent: "Document | None"
    included: list["Document"] = []

    def flattened(self) -> list["Document"]:
        """Included files come before the file that includes them."""
        return [*(inner for child in self.included for inner in child.flattened()), self]

    def lineage(self) -> list["Document"]:
        """From the outermost file down to this one."""
        return [*(self.parent.lineage() if self.parent else ()), self]

    def with_shared_files(self) -> list["Document"]:
        """This file, after those that it includes only for their settings: they have no tests."""
        groups = [child.flattened() for child in self.included]
        shared = [group for group in groups if not any("tests" in inner.sections for inner in group)]
        return [*(inner for group in shared for inner in group), self]


class NamedNode(Struct):
    """One name under a section such as `assets`."""

    name: str
    place: Place
    node: Node
    document: Document


def matrix_in(folder: Path) -> Path | None:
    """The matrix that a folder stands for."""
    return next((path for path in (folder / "matrix.yaml", folder / "matrix.yml") if path.is_file()), None)


def is_foreign(path: Path) -> bool:
    """Whether nothing in the file marks it as a matrix of ours. One with mistakes still bears marks."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if _TESTS_SECTION.search(text):  # a shortcut, so that a large matrix is not parsed twice
            return False
        top = read_yaml(path, Problems())
    except (OSError, UnicodeError):
        return False
    except MatrixError:  # a template, several documents, or a slip of the user's
        return bool(re.search(r"(?m)^\s*[^\s#]", text)) and not _SECTION_OR_TEST.search(text)
    sections = top.entries if isinstance(top, Mapping) else {}
    return not (_holds_a_test(top, depth=2) or any(_is_our_section(*it) for it in sections.items()))


def _is_our_section(key: str, node: Node) -> bool:
    if get_close_matches(key.lower(), ["include"], cutoff=0.75):
        return all(isinstance(item, Scalar) for item in nodes.items_of(node))
    # Other tools list their `models` or `tests` as words, and their `models` also as mappings.
    is_table = any(
        isinstance(it, Mapping) or (isinstance(it, Scalar) and it.is_blank) for it in nodes.items_of(node)
    )
    is_list = not isinstance(node, Mapping | Scalar)
    sections = _SECTIONS_OF_TESTS if is_list else _OUR_SECTIONS
    return is_table and bool(get_close_matches(key.lower(), sections, cutoff=0.75))


def _holds_a_test(node: Node, depth: int) -> bool:
    """For a file whose `tests` line is missing, or misspelt past recognition."""
    if isinstance(node, Mapping):
        keys = node.entries.keys()
        if keys & {"quant_model", "fp32_model"} or (
            keys & {"command", "script", "kind"} and keys <= _USUAL_KEYS
        ):
            return True
    children = node.entries.values() if isinstance(node, Mapping) else nodes.items_of(node)
    return depth > 0 and any(_holds_a_test(child, depth - 1) for child in children)


def read_documents(path: Path, problems: Problems) -> Document:
    return _read(Path(os.path.abspath(path)), None, set(), problems)


def included_files(path: Path) -> list[Path]:
    """None for a matrix with mistakes: two files that include each other must not hide each other."""
    problems = Problems()
    try:
        documents = read_documents(path, problems).flattened()
    except MatrixError:
        return []
    return [] if problems else [document.path for document in documents[:-1]]


def named_entries(root: Document, section: str, problems: Problems) -> list[NamedNode]:
    """A section's entries from all files. Test names are checked later, once they are expanded."""
    problems.subject = section
    entries: list[NamedNode] = []
    seen: dict[str, Place] = {}
    for document in root.flattened():
        if section not in document.sections:
            continue
        with suppress(Invalid):
            table = problems.mapping(document.sections[section])
            for name, node in table.entries.items():
                place = table.key_places[name]
                if section != "tests" and seen.setdefault(name, place) is not place:
                    problems.add(place, f"{name!r} is already defined at {seen[name]}")
                else:
                    entries.append(NamedNode(name, place, node, document))
    return entries


def _read(path: Path, parent: Document | None, seen: set[Path], problems: Problems) -> Document:
    seen.add(path.resolve())
    top = read_yaml(path, problems)
    if not isinstance(top, Mapping):
        raise MatrixError(
            f"{top.place}: a matrix is a mapping with keys such as 'tests', not {nodes.describe(top)}"
        )
    version = top.entries.get("version")
    if version is not None and not (isinstance(version, Scalar) and version.text == VERSION):
        raise MatrixError(
            f"{version.place}: this release reads version {VERSION}, not {nodes.describe(version)}"
        )
    problems.mapping(top, TOP_LEVEL_KEYS)
    sections = {
        key: node for key, node in top.entries.items() if not (isinstance(node, Scalar) and node.is_null)
    }
    document = Document(path, sections, parent)
    for pattern in nodes.items_of(sections.get("include")):
        with suppress(Invalid):
            for file in _files_matching(pattern, document, problems):
                if file.resolve() not in seen:  # two files may share a third
                    document.included.append(_read(file, document, seen, problems))
    return document


def _files_matching(pattern: Node, document: Document, problems: Problems) -> list[Path]:
    text = problems.text(pattern).removeprefix("$root/").removeprefix("${root}/")
    lineage = [outer.path.resolve() for outer in document.lineage()]
    if len(lineage) > MAX_INCLUDE_DEPTH:
        raise problems.add(pattern.place, f"includes nest more than {MAX_INCLUDE_DEPTH} deep (the limit)")
    files = [
        Path(os.path.normpath(document.path.parent / name)) for name in find_files(text, document.path.parent)
    ]
    if "*" in text:
        files = [file for file in files if file != document.path]
    if not files:
        hint = "; names cannot be used here, since included files define them" if "$" in text else ""
        raise problems.add(pattern.place, f"include: no file matches {text!r}{hint}")
    for file in files:
        if file.resolve() in lineage:
            cycle = [*lineage[lineage.index(file.resolve()) :], file]
            raise problems.add(
                pattern.place, f"a cycle in include: {' -> '.join(step.name for step in cycle)}"
            )
    return files


def find_files(pattern: str, folder: Path) -> list[str]:
    if "\0" in pattern:
        return []
    found = glob.glob(pattern, root_dir=folder, recursive=True)
    return sorted(Path(name).as_posix() for name in found if (folder / name).is_file())

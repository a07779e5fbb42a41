"""What this machine is: its cores, its CPU, and the libraries installed on it."""

import importlib.util
import math
import os
import platform
import shlex
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

PLATFORM = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
_INT8_FEATURES = (
    "avx2", "avx512bw", "avx_vnni", "avx_vnni_int8", "avx512_vnni", "amx_int8",
    "asimddp", "i8mm", "svei8mm", "sme",
)  # fmt: skip
_CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_DISTRIBUTIONS = {"PIL": "[Pp]illow"}


def child_environment() -> dict[str, str]:
    """The environment that every child process starts from."""
    # Otherwise importing onnxruntime starts a reporting thread, which forked children do not survive.
    return {"ORT_DISABLE_TELEMETRY": "1", **os.environ}


@cache
def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cpu_quotas(*_CONTROL_GROUPS)])


def cpu_quotas(membership: Path, mount: Path) -> list[int]:
    """The quotas, in whole cores, of this process's control groups and their ancestors."""
    quotas = []
    for folder in _control_groups(membership, mount):
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        limit = (_read(folder / "cpu.max") or version_1).split()
        if len(limit) == 2 and limit[0].isdigit():
            quotas.append(math.ceil(int(limit[0]) / int(limit[1])))
    return quotas


def memory() -> tuple[int, int]:
    """The bytes that this process holds, and those that it could still get within its container's limit."""
    import psutil

    used = psutil.Process().memory_info().rss
    return used, min([psutil.virtual_memory().available, *(limit - used for limit in _memory_limits())])


@cache
def _memory_limits() -> list[int]:
    names = ("memory.max", "memory.limit_in_bytes")
    texts = (_read(folder / name).strip() for folder in _control_groups(*_CONTROL_GROUPS) for name in names)
    return [int(text) for text in texts if text.isdigit()]


def _control_groups(membership: Path, mount: Path) -> Iterator[Path]:
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        yield from (mount / controllers / level for level in (own, *own.parents))


def arch() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def cpu_flags() -> list[str]:
    """The CPU's features as Linux names them; empty elsewhere."""
    fields = _cpu_fields()
    return fields.get("flags", fields.get("Features", "")).split()


def int8_features() -> list[str] | None:
    """Those by which onnxruntime picks its integer kernels; None where the system does not tell."""
    flags = cpu_flags()
    return [flag for flag in _INT8_FEATURES if flag in flags] if flags else None


def cpu_name() -> str:
    return _cpu_fields().get("model name") or platform.processor()


@cache
def runtime_binaries() -> list[Path]:
    """onnxruntime's compiled files, found without importing it."""
    spec = importlib.util.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        return []
    files = (Path(spec.origin).parent / "capi").glob("*onnxruntime*")
    return sorted(file for file in files if file.is_file() and file.suffix not in (".py", ".pyi"))


class _Runtime(NamedTuple):
    """A distribution that installs the package `onnxruntime`, as onnxruntime-gpu and its like all do."""

    name: str
    version: str
    site: Path
    installer: str


def runtime_version() -> str:
    """That of the onnxruntime which an import would find; empty if there is none."""
    return next((runtime.version for runtime in _installed_runtimes()), "")


def mixed_runtime_problem() -> str | None:
    """What is wrong and how to mend it, if one build of onnxruntime overwrites or hides another.

    Tests that are guarded by the lost provider would be skipped, and the run would be green.
    """
    installed = _installed_runtimes()
    wanted = next((it for it in installed if it.name != "onnxruntime"), None)
    if wanted is None:
        return None
    last_in_the_way = max(index for index, it in enumerate(installed) if it.site == wanted.site)
    others = [it for it in installed[: last_in_the_way + 1] if it is not wanted]
    if others:
        builds = " and ".join(f"{it.name} {it.version}" for it in (*others, wanted))
        problem = f"{builds} are installed together, and each replaces the other's files and providers"
    elif not runtime_binaries():
        problem = f"the files of {wanted.name} were removed together with another build of onnxruntime"
    else:
        return None
    commands = [*map(_removal, others), _reinstallation(wanted)]
    lines = [f"{problem}. To keep {wanted.name}, run:", "", *(f"  {command}" for command in commands)]
    if any(it.name == "onnxruntime" and it.installer == "uv" for it in others):
        override = """override-dependencies = ["onnxruntime; sys_platform == 'never'"]"""
        lines += ["", "In a uv project, also add under [tool.uv] in pyproject.toml:", "", f"  {override}"]
    return "\n".join(lines)


def _installed_runtimes() -> list[_Runtime]:
    """In the order in which an import searches."""
    runtimes = []
    for site in dict.fromkeys(Path(entry).resolve() for entry in sys.path):
        for folder in sorted([*site.glob("onnxruntime*.dist-info"), *site.glob("ort_nightly*.dist-info")]):
            # onnxruntime-extensions, onnxruntime-genai and plugin providers have packages of their own.
            if "\nonnxruntime/__init__.py," in "\n" + _read(folder / "RECORD"):
                name, _, version = folder.stem.partition("-")
                installer = _read(folder / "INSTALLER").strip()
                runtimes.append(_Runtime(name.replace("_", "-"), version, site, installer))
    return runtimes


def _removal(runtime: _Runtime) -> str:
    if runtime.installer == "conda":
        return f"conda remove -y --force -p {_quoted(sys.prefix)} onnxruntime"
    if runtime.installer == "uv":
        return f"uv pip uninstall -p {_quoted(sys.executable)} {runtime.name}"
    return f"{_quoted(sys.executable)} -m pip uninstall -y {runtime.name}"


def _reinstallation(runtime: _Runtime) -> str:
    if runtime.installer == "conda":  # whose builds all have one name
        return f"conda install -y --force-reinstall -p {_quoted(sys.prefix)} onnxruntime"
    what = f"--force-reinstall --no-deps {runtime.name}=={runtime.version}"
    if runtime.installer == "uv":
        return f"uv pip install -p {_quoted(sys.executable)} {what}"
    return f"{_quoted(sys.executable)} -m pip install {what}"


def _quoted(path: str) -> str:
    if PLATFORM == "windows":
        return f'"{path}"' if " " in path else path
    return shlex.quote(path)


def describe() -> dict[str, Any]:
    """The `machine` of a report."""
    return {
        "platform": PLATFORM,
        "arch": arch(),
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "python": platform.python_version(),
    }


@cache
def _cpu_fields() -> dict[str, str]:
    first_core = _read(Path("/proc/cpuinfo")).partition("\n\n")[0]
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def library_stamp(package: str) -> str:
    """Changes with the package's version, for cache keys. It imports nothing."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return ""
    # importlib.metadata costs as much as a small test; an installer names this folder after the version.
    site = Path(spec.origin).parents[1]
    installed = sorted(site.glob(f"{_DISTRIBUTIONS.get(package, package)}-*.dist-info"))
    return " ".join(folder.name for folder in installed) or spec.origin

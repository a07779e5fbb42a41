"""Writes down what a Python build reads, as pairs of a kind and a value, each ended by a zero byte.

The interpreter runs this file as it starts. That may be any Python from 3.8 on, with or without this
package installed. The Pythons that a build starts inherit it, and append to the same journal.
"""

from __future__ import annotations

import os
import re
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

JOURNAL_VARIABLE = "HARNESS_READS"
PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*[tw]?(\.exe)?", re.IGNORECASE)

_FILE_NAME = re.compile(r"[\w ./\\:-]*\w\.[A-Za-z]\w*|[\w./\\-]*\w")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_CREATING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND
_SKIPS_THIS_FILE = re.compile(r"-[a-zA-Z]*[EIS][a-zA-Z]*")
# These run programs only to learn about the machine.
_PROBES = ("platform", "ctypes.util", "uuid")
_PASS_VARIABLES_ON = ("os", "collections.abc", "posixpath", "ntpath")
_noted: set[tuple[str, str]] = set()
_journal = os.environ.get(JOURNAL_VARIABLE, "")


def _note(kind: str, value: str) -> None:
    if (kind, value) not in _noted:
        _noted.add((kind, value))
        # Opened each time, as a build may close its descriptors, or leave by os._exit.
        with open(_journal, "ab", buffering=0) as file:
            file.write(os.fsencode(f"{kind}\0{value}\0"))


def _note_path(kind: str, path: Any) -> None:
    if not isinstance(path, int):
        path = os.path.join(os.getcwd(), os.fsdecode(path))
        if path != _journal and "\0" not in path:
            _note(kind, path)


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and not _is_installed(file)


def _is_users_own(file: str) -> bool:
    return not (_is_installed(file) or _is_standard(file))


def _callers() -> Iterator[tuple[str, str]]:
    """The module and the file of each frame, from the innermost."""
    frame: types.FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            yield str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        frame = frame.f_back


def _texts_in(constant: object) -> Iterator[str]:
    if isinstance(constant, types.CodeType):
        constant = constant.co_consts
    if isinstance(constant, (tuple, frozenset)):
        for item in constant:
            yield from _texts_in(item)
    elif isinstance(constant, str) and 0 < len(constant) < 256 and constant.isprintable():
        yield constant


def _note_code(code: types.CodeType) -> None:
    if not code.co_filename.startswith("<"):
        _note_path("read", code.co_filename)
    if not _is_users_own(code.co_filename):
        return
    # Native code, such as onnxruntime's, opens files unseen. So each file that the source spells out counts.
    texts = set(_texts_in(code))
    names = [text for text in texts if _FILE_NAME.fullmatch(text)]
    for home in {"", os.path.dirname(code.co_filename)}:
        folders = [os.path.join(home, text) for text in texts if os.path.isdir(os.path.join(home, text))]
        for folder in (home, *folders):
            for name in names:
                _note_path("named", os.path.join(folder, name))


def _note_import(module: str, extension_file: str | None) -> None:
    if extension_file:
        _note_path("read", extension_file)
    elif "." not in module:
        # Where a module of this name would be found first, if someone added it.
        for folder in filter(_is_users_own, (os.path.join(it, "") for it in sys.path)):
            _note_path("named", f"{folder}{module}.py")
            _note_path("named", os.path.join(folder, module, "__init__.py"))


def _note_program(arguments: Any, environment: Any) -> None:
    if any(module in _PROBES for module, _ in _callers()):
        return
    words = os.fsdecode(arguments).split() if isinstance(arguments, (str, bytes)) else arguments
    program, *rest = map(os.fsdecode, words)
    environment = os.environ if environment is None else environment
    is_watched = (
        PYTHON_NAME.fullmatch(os.path.basename(program))
        and not any(map(_SKIPS_THIS_FILE.fullmatch, rest))
        and JOURNAL_VARIABLE in environment
        and os.path.dirname(__file__) in environment.get("PYTHONPATH", "")
    )
    if not is_watched:
        _note("unseen", os.path.basename(program))


def _note_event(event: str, details: tuple[Any, ...]) -> None:
    if event == "open":
        # Bytecode comes and goes. Its source is noted when it runs.
        if f".{sys.implementation.cache_tag}." not in str(details[0]) or ".pyc" not in str(details[0]):
            _note_path("wrote" if details[2] & _CREATING else "read", details[0])
    elif event == "exec":
        _note_code(details[0])
    elif event == "import":
        _note_import(details[0], details[1])
    elif event in ("os.listdir", "os.scandir"):
        if "importlib" not in next(_callers())[0]:
            _note_path("listed", details[0] or ".")
            if _is_users_own(next((file for _, file in _callers() if not _is_standard(file)), "<frozen")):
                _note_path("browsed", details[0] or ".")
    elif event in ("ctypes.dlopen", "sqlite3.connect") and details[0]:
        _note_path("read", details[0])
    elif event == "os.fspath":
        _note_path("named", details[0])
    elif event == "subprocess.Popen":
        _note_program(details[1], details[3])
    elif event in ("os.exec", "os.posix_spawn", "os.spawn"):
        _note_program(details[-2], details[-1])
    elif event in ("os.system", "os.startfile"):
        _note("unseen", "a shell")


def _audit(event: str, details: tuple[Any, ...]) -> None:
    try:
        _note_event(event, details)
    except Exception as error:  # It would surface in the build, as if the call itself had failed.
        _note("unseen", f"{event} ({type(error).__name__})")


def _watch_variables() -> None:
    """Only those that the user's own code asks for: libraries look at many that differ in every run."""
    read = type(os.environ).__getitem__

    def read_and_note(environment: Any, name: Any) -> Any:
        files = (file for module, file in _callers() if module not in _PASS_VARIABLES_ON)
        if _is_users_own(next(files, "<frozen")):
            _note("variable", os.fsdecode(name))
        return read(environment, name)

    type(os.environ).__getitem__ = read_and_note  # type: ignore[method-assign]


def _watch_paths() -> None:
    """A library calls os.fspath on what it hands to its native code, as onnxruntime does with a model."""
    convert = os.fspath

    def convert_and_note(path: Any) -> Any:
        text = convert(path)
        if not _is_standard(sys._getframe(1).f_code.co_filename):
            _audit("os.fspath", (text,))
        return text

    convert_and_note.__module__, convert_and_note.__qualname__ = "os", "fspath"  # where pickle looks for it
    os.fspath = convert_and_note


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if _journal and os.path.exists(_journal):
        for _folder in sys.path:
            _note("packages", _folder)
        _watch_variables()
        _watch_paths()
        sys.addaudithook(_audit)
    del sys.modules[__name__]
    __import__("sitecustomize")  # the one that this file hid; `site` expects the ImportError if there is none

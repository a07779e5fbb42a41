"""A matrix file with the files that it includes."""

import glob
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import MatrixError
from harness.matrix import nodes
from harness.matrix.nodes import Invalid, Mapping, Node, Place, Problems, Scalar
from harness.matrix.source import read_yaml

VERSION = "1"
MAX_INCLUDE_DEPTH = 32
NAMED_SECTIONS = ("options", "assets", "models", "datasets", "templates", "tests")
TOP_LEVEL_KEYS = ("version", "include", "jobs", "opt_in", "defaults", "overrides", *NAMED_SECTIONS)


@dataclass(eq=False)
class Document:
    path: Path
    sections: dict[str, Node]
    parent: "Document | None"
    included: list["Document"] = field(default_factory=list)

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


@dataclass
class Entry:
    """One name under a section such as `assets`."""

    name: str
    place: Place
    node: Node
    document: Document


def matrix_in(folder: Path) -> Path | None:
    """The matrix that a folder stands for."""
    return next((path for path in (folder / "matrix.yaml", folder / "matrix.yml") if path.is_file()), None)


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


def named_entries(root: Document, section: str, problems: Problems) -> list[Entry]:
    """A section's entries from all files. Test names are checked later, once they are expanded."""
    problems.subject = section
    entries: list[Entry] = []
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
                    entries.append(Entry(name, place, node, document))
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

"""What a CMake project downloads, and where it unpacks it."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_model_matrix.ctest.build_tree import BuildTree, read_text
from pytest_model_matrix.ctest.listing import Warn

ARCHIVE_SUFFIX = re.compile(r"(\.tar(\.(gz|bz2|xz|zst))?|\.tgz|\.tbz2|\.txz|\.zip)$", re.IGNORECASE)

_PRIVATE = re.compile(r"\b(HTTPHEADER|USERPWD|NETRC)\b")
_FILE_DOWNLOAD = re.compile(r"^[^#\n]*\b(?i:file)\s*\(\s*DOWNLOAD\b", re.MULTILINE)
_NOT_SOURCE = {"CMakeCache.txt", "pyvenv.cfg"}  # these mark a build folder and a virtual environment
_TAR = re.compile(r"(?:\0chdir\0([^\0]+)\0.*)?\btar\0-?[a-zA-Z]*x[a-zA-Z]*\0([^\0]+)(?:\0-C\0([^\0]+))?")


@dataclass(frozen=True)
class CMakeDownload:
    urls: tuple[str, ...]
    checksum: str  # as CMake spells it, `SHA256=...`; or empty
    file: str  # where the project keeps it
    folder: str | None = None  # where the project unpacks it, if that is known
    drops_top_folder: bool = False  # ExternalProject does, where an archive has only one
    private: bool = False  # sent with headers or a password


def find_downloads(tree: BuildTree, warn: Warn) -> list[CMakeDownload]:
    found = [download for record in _url_records(tree) if (download := _external_project(record))]
    return found + (_traced_downloads(tree, warn) if _calls_file_download(tree) else [])


def _url_records(tree: BuildTree) -> list[Path]:
    """ExternalProject's notes, in the build folder or wherever its targets keep their stamps."""
    records = set(Path(tree.build).rglob("*-urlinfo.txt"))
    for target in read_text(Path(tree.build, "CMakeFiles", "TargetDirectories.txt")).splitlines():
        for stamp in re.findall(r'"([^"]+)-download\.rule"', read_text(Path(target, "Labels.json"))):
            records.add(Path(f"{stamp}-urlinfo.txt"))
    return sorted(records)


def _external_project(record: Path) -> CMakeDownload | None:
    fields = dict(re.findall(r"^ *([\w()]+)=(.*)$", read_text(record), re.MULTILINE))
    target = record.name.removesuffix("-urlinfo.txt")
    script = read_text(record.with_name(f"download-{target}.cmake"))
    saved = re.search(r"dst='(.*)'$", script, re.MULTILINE)
    urls = tuple(fields.get("url(s)", "").split(";"))
    # A `file:` URL or a path has no download step: the file is used where it lies.
    file = saved[1] if saved else urls[0].removeprefix("file://")
    if not file or os.path.isdir(file):
        return None
    download = CMakeDownload(urls, fields.get("hash", ""), file, private=bool(_PRIVATE.search(script)))
    if record.with_name(f"extract-{target}.cmake").is_file() and not is_true(fields.get("no_extract", "")):
        return replace(download, folder=fields["source_dir"], drops_top_folder=True)
    return download


def is_true(value: str) -> bool:
    return value.upper() not in ("", "0", "OFF", "NO", "N", "FALSE", "IGNORE") and "NOTFOUND" not in value


def _calls_file_download(tree: BuildTree) -> bool:
    for folder, subfolders, files in os.walk(tree.source):
        if folder != tree.source and not _NOT_SOURCE.isdisjoint(files):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        scripts = (name for name in files if name == "CMakeLists.txt" or name.endswith(".cmake"))
        if any(_FILE_DOWNLOAD.search(read_text(Path(folder, name))) for name in scripts):
            return True
    return False


def _traced_downloads(tree: BuildTree, warn: Warn) -> list[CMakeDownload]:
    """file(DOWNLOAD) leaves no record and is often skipped once done, so watch a fresh configure."""
    warn("configuring a scratch copy to see what file(DOWNLOAD) fetches (--no-assets leaves this out)")
    with tempfile.TemporaryDirectory() as temporary:
        scratch, trace = Path(temporary).resolve() / "build", Path(temporary, "trace")
        scratch.mkdir()
        cache = read_text(Path(tree.build, "CMakeCache.txt"))
        moved = re.sub(re.escape(tree.build) + r"(?![\w.-])", scratch.as_posix(), cache)
        (scratch / "CMakeCache.txt").write_text(moved, encoding="utf-8")
        tracing = ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={trace}"]
        reused = [
            f"-DFETCHCONTENT_SOURCE_DIR_{fetched.name.removesuffix('-src').upper()}={fetched}"
            for fetched in Path(tree.setting("FETCHCONTENT_BASE_DIR") or scratch).glob("*-src")
        ]
        done = tree.run("cmake", [*tracing, *reused, "-S", tree.source, "-B", str(scratch)], scratch)
        if done.returncode != 0:
            warn(f"the scratch copy did not configure, so downloads may be missing:\n{done.stderr.strip()}")
        calls = list(_calls(trace, scratch.as_posix(), tree.build))

    unpacked = dict(filter(None, (_unpacking(command, words, tree.build) for command, words in calls)))
    downloads = []
    for command, words in calls:
        if command == "file" and words[0] == "DOWNLOAD" and len(words) > 2 and os.path.isabs(words[2]):
            md5, file = _after("EXPECTED_MD5", words), os.path.normpath(words[2])
            checksum = f"MD5={md5}" if md5 else _after("EXPECTED_HASH", words)
            folder = unpacked.get(file) or unpacked.get(os.path.basename(file))
            private = any(_PRIVATE.fullmatch(word) for word in words)
            downloads.append(CMakeDownload((words[1],), checksum, file, folder, private=private))
    if not downloads:
        warn("no file(DOWNLOAD) ran; if one is skipped because its file is there, move that and import again")
    return downloads


def _calls(trace: Path, scratch: str, build: str) -> Iterator[tuple[str, list[str]]]:
    for line in read_text(trace).split("\n"):
        if re.search(r"DOWNLOAD|ARCHIVE_EXTRACT|tar\b", line):
            call = json.loads(line)
            arguments = ";".join(call["args"]).replace(scratch, build)
            yield call["cmd"].lower(), arguments.split(";")


def _unpacking(command: str, words: Sequence[str], build: str) -> tuple[str, str] | None:
    """The archive and the folder, if this call unpacks one."""
    if command == "file" and words[0] == "ARCHIVE_EXTRACT":
        archive, folder = _after("INPUT", words), _after("DESTINATION", words)
    elif command in ("execute_process", "add_custom_command", "add_custom_target") and (
        tar := _TAR.search("\0".join(words))
    ):
        archive, folder = tar[2], os.path.join(_after("WORKING_DIRECTORY", words), tar[1] or "", tar[3] or "")
    else:
        return None
    return os.path.normpath(archive), os.path.normpath(os.path.join(build, folder))


def _after(keyword: str, words: Sequence[str]) -> str:
    return words[words.index(keyword) + 1] if keyword in words[:-1] else ""

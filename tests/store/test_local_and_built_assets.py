import os
import sys

import msgspec
import pytest
from support.archives import contents, sha256, tar
from support.store import overwrite

from pytest_model_matrix.store.assets import OUT_PLACEHOLDER as OUT
from pytest_model_matrix.store.keys import Asset

SUM = "a" * 64
DOWNLOAD = {"url": ["https://example.org/a"]}


def shell(line, *arguments):
    return ["sh", "-c", line, OUT, *arguments]


def test_local_files_and_folders_are_used_in_place(store):
    file = store.write("data/model.onnx", b"model")
    assert store.obtain(path=str(file), sha256=sha256(b"model"), offline=True) == file
    assert store.obtain(path=str(file.parent)) == file.parent
    assert os.stat(file).st_mode & 0o200
    assert store.cached_files() == []


def test_a_local_path_that_is_not_as_described_is_an_error(store):
    store.write("data/model.onnx", b"model")
    assert "absent does not exist" in store.error(path="absent")
    assert sha256(b"model") in store.error(path="data/model.onnx", sha256=SUM)
    assert "is a folder" in store.error(path="data", sha256=SUM)


def test_a_local_archive_that_changes_is_unpacked_again(store):
    archive = store.write("a.tar", tar(("f", b"1"), suffix="tar"))
    assert contents(store.obtain(path="a.tar")) == {"f": b"1"}
    overwrite(archive, tar(("f", b"2"), suffix="tar"))
    assert contents(store.obtain(path="a.tar")) == {"f": b"2"}


def test_a_command_builds_once_and_also_offline(store):
    keys = {
        "command": shell('echo built > "$0/a"; cp "$0/a" "$TARGET"; echo >> count'),
        "env": {"TARGET": f"{OUT}/b"},
    }
    folder = store.obtain(offline=True, **keys)
    assert contents(folder) == {"a": b"built\n", "b": b"built\n"}
    assert store.obtain(**keys) == folder
    assert len(store.commands) == 1


def test_a_command_builds_again_when_anything_it_depends_on_changes(store):
    program = store.write("build", b'#!/bin/sh\necho made > "$1/file"\n')
    program.chmod(0o755)
    read = [
        "argument.txt",
        "flag value.txt",
        "in_line.txt",
        "in_env.txt",
        "folder/a",
        "inputs/a",
        "../asset/a",
    ]
    for name in read:
        store.write(name, b"1")
    keys = {
        "command": ["./build", OUT, "argument.txt", "--x=flag value.txt", "cat <in_line.txt", "folder", "."],
        "env": {"CONFIG": "in_env.txt"},
        "inputs": [str(store.root / "inputs")],
        "uses": [store.folder / "asset"],
    }
    folders = [store.obtain(**keys)]
    store.write("unrelated.txt", b"1")
    assert store.obtain(**keys) == folders[0]
    for name in read:
        overwrite(store.root / name, b"2")
        folders.append(store.obtain(**keys))
    program.write_bytes(program.read_bytes() + b"# edited\n")
    folders.append(store.obtain(**keys))
    folders.append(store.obtain(**keys | {"env": {"CONFIG": "in_env.txt", "MORE": "1"}}))
    folders.append(store.obtain(**keys | {"command": [*keys["command"], "more"]}))
    assert len(set(folders)) == len(store.commands) == len(read) + 4


def test_under_python_a_changed_package_or_local_module_builds_again(store):
    store.write("export.py", b"import sys; open(sys.argv[1] + '/model', 'w').close()")
    keys = {
        "command": [sys.executable, "-S", "-m", "export", OUT],
        "env": {"PYTHONPATH": f".{os.pathsep}../site"},
    }
    store.obtain(**keys)
    store.obtain(**keys)
    assert len(store.commands) == 1
    store.write("../site/exporter-1.0.dist-info/RECORD", b"one")
    store.obtain(**keys)
    store.write("export.py", (store.root / "export.py").read_bytes() + b"  # edited")
    store.obtain(**keys)
    assert len(store.commands) == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": shell('touch "$0/half"; exit 3')}, "exited with 3"),
        ({"command": shell("true")}, "wrote nothing into $out"),
        ({"command": shell('mkfifo "$0/pipe"')}, "pipe is not a file"),
        ({"command": ["no-such-exporter"]}, "'no-such-exporter' was not found"),
        ({"command": shell("true"), "inputs": ["absent.py"]}, "absent.py"),
    ],
)
def test_a_build_that_fails_is_explained_and_not_cached(store, keys, message):
    assert message in store.error(**keys)
    assert store.cached_files() == []


def test_links_made_by_a_build_neither_break_nor_touch_the_users_files(store):
    mine = store.write("mine", b"data")
    before = mine.stat()
    folder = store.obtain(command=shell('ln mine "$0/hard"; ln -s "$0/hard" "$0/soft"'))
    assert contents(folder) == {"hard": b"data", "soft": b"data"}
    assert (mine.stat().st_mode, mine.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


@pytest.mark.parametrize(
    ("keys", "key", "message"),
    [
        ({"sha256": SUM}, "url", "needs one of url, path, files and command"),
        ({**DOWNLOAD, "path": "a"}, "path", "one source, not url and path"),
        ({**DOWNLOAD, "timeout": 0}, "timeout", "'timeout' goes with 'command', not with 'url'"),
        ({"command": ["make"], "unpack": False}, "unpack", "goes with 'url' or 'path'"),
        ({"path": "a", "headers": {"A": "b"}}, "headers", "goes with 'url' or 'files'"),
        ({"files": {"a": DOWNLOAD}, "sha256": SUM}, "sha256", "put it on each file"),
        ({**DOWNLOAD, "sha256": "a" * 32}, "sha256", "has 64 digits, and this has 32 (did you mean 'md5'?)"),
        ({**DOWNLOAD, "md5": "g" * 32}, "md5", "only the digits"),
        ({**DOWNLOAD, "sha256": SUM, "md5": "a" * 32}, "md5", "one checksum"),
        ({"url": ["s3://bucket/a"]}, "url", "cannot fetch s3://"),
        ({**DOWNLOAD, "headers": {"Authorization:Bearer x": ""}}, "headers", "one word"),
        ({"files": {"a": {"sha256": SUM}}}, "url", "needs a url"),
        ({"files": {"../a": DOWNLOAD}}, "files", "plain relative name"),
        ({"files": {"/a": DOWNLOAD}}, "files", "plain relative name"),
        ({"files": {"a": DOWNLOAD, "A": DOWNLOAD}}, "files", "differ only in case"),
        ({"files": {"a/b/c": DOWNLOAD, "a": DOWNLOAD}}, "files", "lies inside 'a'"),
    ],
)
def test_keys_that_make_no_sense_together_are_refused(keys, key, message):
    with pytest.raises(msgspec.ValidationError) as caught:
        msgspec.convert(keys, Asset)
    assert caught.value.__cause__.key == key
    assert message in str(caught.value)

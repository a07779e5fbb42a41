import itertools
import os
import sys

import msgspec
import pytest
from support.archives import contents, sha256, tar
from support.store import overwrite

from pytest_model_matrix.store.keys import OUT_PLACEHOLDER as OUT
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


EXPORT = b"""
import glob, os, subprocess, sys
import net, exporter
try:
    import override
except ImportError:
    pass
def read_by_native_code():
    return os.path.join("weights", "model.onnx")
subprocess.run([sys.executable, "-m", "step"], check=True)
open("log.txt", "a").write("built")
found = [open(name).read() for name in glob.glob("layers/*")], os.getenv("OPSET"), os.getenv("HUB_TOKEN")
open(sys.argv[1] + "/model", "w").write(repr(found))
"""


def test_a_python_build_counts_until_something_that_it_read_changes(store, monkeypatch):
    store.write("export.py", EXPORT)
    read = ["net.py", "step.py", "layers/a", "weights/model.onnx", "../site/exporter.py"]
    read += ["../site/exporter-1.0.dist-info/RECORD"]
    for name in read:
        store.write(name, b"1")
    keys = {"command": [sys.executable, "export.py", OUT], "env": {"PYTHONPATH": "../site"}}
    runs = map(str, itertools.count())

    def builds():
        store.commands.clear()
        store.obtain(run=next(runs), **keys)
        return bool(store.commands)

    assert builds()
    for name in ("unrelated.py", "log.txt", "net.py"):
        store.write(name, b"1")
    monkeypatch.setenv("HUB_TOKEN", "renewed")
    assert not builds()
    for name in (*read, "layers/added", "override.py"):
        store.write(name, b"22")
        assert builds(), name
    monkeypatch.setenv("OPSET", "21")
    assert [builds(), builds()] == [True, False]


NATIVE = b"""
import glob, os, pickle, sys
import runtime
pickle.dumps(os.fspath)
runtime.load("models/%s.onnx" % sys.argv[2])
found = glob.glob("pictures/*"), os.path.exists("QUICK"), os.path.expandvars("$LEVEL")
settings = [os.getenv(name) for name in ("SR", "MODEL_SIGNATURE", "EOS_TOKEN")]
os.mkdir(sys.argv[1] + "/made")
"""


def test_a_python_build_counts_what_it_leaves_to_native_code_and_settings_named_like_secrets(
    store, monkeypatch
):
    store.write("export.py", NATIVE)
    store.write("../site-packages/runtime.py", b"import os\ndef load(path): os.fspath(path)")
    read = ["models/net.onnx", "models/net.onnx.data", "pictures/cat.png"]
    for name in read:
        store.write(name, b"1")
    keys = {"command": [sys.executable, "export.py", OUT, "net"], "env": {"PYTHONPATH": "../site-packages"}}
    store.obtain(**keys)
    store.write("models/other.onnx", b"1")
    store.obtain(**keys)
    assert len(store.commands) == 1
    changes = [*read, "QUICK", "$LEVEL", "$SR", "$MODEL_SIGNATURE", "$EOS_TOKEN"]
    for builds, name in enumerate(changes, 2):
        if name.startswith("$"):
            monkeypatch.setenv(name[1:], "</s>")
        else:
            store.write(name, b"22")
        store.obtain(**keys)
        assert len(store.commands) == builds, name


def python(code, *flags):
    return [
        sys.executable,
        *flags,
        "-c",
        f"import os, subprocess, sys; {code}; os.mkdir(sys.argv[1] + '/a')",
        OUT,
    ]


@pytest.mark.parametrize(
    "command",
    [
        shell(f'{sys.executable} -c pass; echo > "$0/a"'),
        python("subprocess.run(['true'])"),
        python("os.system('true')"),
        python("subprocess.run([sys.executable, '-c', ''], env={})"),
        python("pass", "-I"),
    ],
    ids=["shell", "program", "system", "unwatched Python", "isolated"],
)
def test_a_build_that_cannot_be_seen_into_outlives_its_run_only_with_inputs(store, command):
    folders = {store.obtain(command=command, run=run) for run in ("first", "first", "second")}
    assert (len(store.commands), len(folders)) == (2, 1)
    assert "until it lists its `inputs`" in store.output.getvalue()
    for run in ("third", "fourth"):
        store.obtain(command=command, inputs=[], run=run)
    assert len(store.commands) == 3


def test_a_new_build_spares_the_one_in_use_and_removes_the_rest(store):
    def build(run):
        return store.obtain(command=shell('echo >> count; cat coun? > "$0/a"'), run=run)

    in_use, second = build("1"), build("2")
    assert (contents(in_use), contents(second)) == ({"a": b"\n"}, {"a": b"\n\n"})
    store.cache.close()
    assert [build("3") / "a"] == list(store.cache.root.glob("built/*/data/a"))


def test_a_file_that_is_edited_during_the_build_is_not_taken_for_the_one_it_read(store):
    store.write("settings.txt", b"old")
    # Through a descriptor that was opened for reading too, so that the edit passes for someone else's.
    command = python("import time; time.sleep(0.02); os.write(os.open('settings.txt', os.O_RDWR), b'new')")
    store.obtain(command=command)
    store.obtain(command=command)
    assert len(store.commands) == 2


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
        ({"url": ["ftp://host/a"]}, "url", "cannot fetch ftp://"),
        ({"url": ["s3://bucket/folder/"]}, "url", "write s3://BUCKET/FILE"),
        ({"url": ["hf://datasets/owner/name"]}, "url", "OWNER/NAME[@REVISION]/FILE"),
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

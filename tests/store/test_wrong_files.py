import json

import pytest
from support.archives import tar, zipped

from pytest_model_matrix.store.files import describe_wrong_file

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (POINTER, "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b'{"message": "Not Found", "status": "404"}', "error reply, in JSON"),
        (b'{"errors": [{"status": 401}]}', "error reply, in JSON"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "error reply, in XML"),
        (b"", "empty"),
        (zipped(("a", b"1")), "zip archive"),
        (tar(("a", b"1")), "gzip archive"),
        (tar(("a", b"1"), suffix="tar"), "tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_also_when_it_is_taken_for_a_folder(store, data, named):
    file = store.write("download", data)
    assert named in describe_wrong_file(file)
    beneath = describe_wrong_file(file / "onnx/model.onnx", archives=False)
    assert beneath.startswith(f"{file} is not a folder")
    assert named in beneath


def test_ordinary_files_are_not_taken_for_wrong_ones(store):
    for data in (b'{"error": 7, "message": 8}', b'{"error": null, "rows": [1]}', b"[" * 9000, zipped()):
        assert describe_wrong_file(store.write("file", data), archives=False) is None
    assert describe_wrong_file(store.root) is describe_wrong_file(store.root / "absent") is None


@pytest.mark.parametrize("checksum", [{}, {"sha256": "a" * 64}])
@pytest.mark.parametrize("name", ["data.zip", "data.npz"])
def test_a_local_asset_that_is_a_pointer_says_so(store, name, checksum):
    store.write(name, POINTER)
    assert "git lfs pull" in store.error(path=name, **checksum)


def test_an_archive_whose_url_has_no_suffix_is_pointed_out(store, server, pin):
    urls = {name: server.serve(f"/{name}", zipped(("a", b"1"))) for name in ("download", "data.npz")}
    assets = {"bare": {"url": urls["download"]}, "arrays": {"url": urls["data.npz"]}}
    assets["meant"] = {"url": urls["download"], "unpack": False}
    store.write("matrix.yaml", json.dumps({"assets": assets}).encode())
    code, out = pin()
    assert (code, out.count("is a zip archive"), "asset 'bare' is a zip" in out) == (0, 1, True)

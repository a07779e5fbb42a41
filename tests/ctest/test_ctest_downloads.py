"""What a CMake project downloads from a server on loopback becomes assets."""

import hashlib
import io
import shutil
import tarfile

import pytest
from support.cmake import INSTALLED, CMake, imported, needs_cmake, write_project
from support.server import Server

from pytest_model_matrix.matrix.loader import load_matrix

pytestmark = needs_cmake

FETCH = """
include(ExternalProject)
function(fetch name)
  ExternalProject_Add(${name} ${ARGN} CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "")
endfunction()
"""


def archive(*names):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.mark.parametrize("version", INSTALLED)
def test_tests_find_their_files_in_assets_once_the_builds_copies_are_gone(project, server, capsys, version):
    model, images, words = (
        archive("model-1.0/model.onnx"),
        archive("a.png", "b.png"),
        archive("text/words.txt"),
    )
    for name, body in {
        "model.tgz": model,
        "images.tgz": images,
        "words.tgz": words,
        "labels.txt": b"7",
    }.items():
        server.serve(f"/{name}", body)
    body = f"""
set(MIRROR {server.url} CACHE STRING "")
set(data ${{CMAKE_BINARY_DIR}}/data)
fetch(model URL ${{MIRROR}}/model.tgz URL_MD5 {hashlib.md5(model).hexdigest()} SOURCE_DIR ${{data}}/model)
if(NOT EXISTS ${{data}}/images.tgz)
  file(DOWNLOAD ${{MIRROR}}/images.tgz ${{data}}/images.tgz
    EXPECTED_HASH SHA1={hashlib.sha1(images).hexdigest()})
  file(ARCHIVE_EXTRACT INPUT ${{data}}/images.tgz DESTINATION ${{data}}/shared)
  file(DOWNLOAD ${{MIRROR}}/words.tgz ${{data}}/words.tgz)
  execute_process(COMMAND ${{CMAKE_COMMAND}} -E tar xzf ${{data}}/words.tgz
    WORKING_DIRECTORY ${{data}}/shared)
  file(DOWNLOAD ${{MIRROR}}/labels.txt ${{data}}/labels.txt)
endif()
add_test(NAME model COMMAND test -f ${{data}}/model/model.onnx)
add_test(NAME shared COMMAND cat ${{data}}/shared/a.png ${{data}}/shared/text/words.txt ${{data}}/labels.txt)
add_test(NAME archive COMMAND test ! -e ${{data}}/shared/result.txt)
"""
    cmake = CMake(version)
    build = cmake.configure(write_project(project, FETCH + body), project.path / "build")
    assert cmake.run("cmake", "--build", build).returncode == 0

    text, _ = imported(capsys, project.path / "matrix.yaml", build)
    shutil.rmtree(build / "data")

    assert "$model/model-1.0/model.onnx" in text
    assert "[cat, $images/a.png, $words/text/words.txt, $labels_txt]" in text
    assert "$build/data/shared/result.txt" in text
    assert "url: $mirror/model.tgz" in text
    assert f"sha256: {hashlib.sha256(images).hexdigest()}" in text
    assert list(project.pytest("matrix.yaml").outcomes.values()) == ["passed"] * 3


def test_archives_are_found_without_being_downloaded(project, server, capsys):
    private = server.url.replace("://", "://me:hunter2@")
    body = f"""
fetch(used URL {server.url}/a/net.tgz {server.url}/b/net.tgz URL_MD5 {"1" * 32}
  PREFIX ${{CMAKE_SOURCE_DIR}}/outside DOWNLOAD_DIR ${{CMAKE_BINARY_DIR}}/net DOWNLOAD_NO_EXTRACT ON)
fetch(whole URL {private}/whole.zip URL_MD5 {"2" * 32}
  DOWNLOAD_DIR ${{CMAKE_BINARY_DIR}}/zip DOWNLOAD_NO_EXTRACT ON)
fetch(unseen URL {server.url}/unseen.tgz URL_MD5 {"3" * 32} SOURCE_DIR unseen HTTP_HEADER "Token: hunter2")
fetch(spare URL {server.url}/spare.tgz URL_MD5 {"4" * 32})
fetch(loose URL {server.url}/loose.tgz)
add_test(NAME a COMMAND ls --model=${{CMAKE_BINARY_DIR}}/net/model ${{CMAKE_BINARY_DIR}}/net_int8
  ${{CMAKE_BINARY_DIR}}/zip/whole.zip ${{CMAKE_BINARY_DIR}}/unseen/x)
"""
    build = CMake().configure(write_project(project, FETCH + body), project.path / "build")

    text, warnings = imported(capsys, project.path / "matrix.yaml", build)

    assets = load_matrix(project.path / "matrix.yaml").assets
    assert "[ls, --model=$net/model, $build/net_int8, $whole, $unseen/x]" in text
    assert assets["net"].url == [f"{server.url}/a/net.tgz", f"{server.url}/b/net.tgz"]
    assert (assets["net"].md5, assets["whole"].unpack) == ("1" * 32, False)
    assert "# No test uses this.\n  spare:" in text
    assert "unused and without a checksum: loose" in warnings
    assert "if it has one top folder, add that after $unseen" in warnings
    assert "asset unseen: its headers or password are not carried over" in warnings
    assert "hunter2" not in text + warnings
    assert server.count() == 0

    text, _ = imported(capsys, project.path / "plain.matrix.yaml", build, "--no-assets")
    assert "assets:" not in text
    assert "$build/net/model" in text

import gzip
import os
import random
import shutil
import subprocess
import tarfile
import zipfile

import pytest
import zstandard
from support.archives import COMPRESSORS, contents, member, noise, sha256, tar, zipped

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.streams import GrowingFile
from pytest_model_matrix.store.tree import Limits

FILES = {"a/b/wéights.bin": noise(1000) * 1500, "empty": b"", "x" * 120: b"long name"}
CAPS = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1 << 29, 1 << 29))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
"""


def link(name, target):
    return member(name, tarfile.SYMTYPE, linkname=target)


@pytest.mark.parametrize("suffix", [*COMPRESSORS, "zip"])
def test_every_format_unpacks_from_a_server(store, server, suffix):
    archive = zipped(*FILES.items()) if suffix == "zip" else tar(*FILES.items(), suffix=suffix)
    folder = store.obtain(url=server.serve(f"/A.{suffix.upper()}", archive), sha256=sha256(archive))
    assert contents(folder) == FILES


def test_unpack_overrides_the_suffix(store):
    archive = zipped(("f", b"1"))
    store.write("data.npz", archive)
    store.write("data.zip", archive)
    assert store.obtain(path="data.npz").read_bytes() == archive
    assert store.obtain(path="data.zip", unpack=False).read_bytes() == archive
    assert contents(store.obtain(path="data.npz", unpack=True)) == {"f": b"1"}


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_tar_compressed_in_several_frames_is_read_whole(store, compress):
    plain = tar(*FILES.items(), suffix="tar")
    store.write("a.tar", compress(plain[:5000]) + compress(plain[5000:]))
    assert contents(store.obtain(path="a.tar")) == FILES


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("padding", [40, 9000])
def test_the_zeros_that_bsdtar_adds_in_a_pipe_are_ignored(store, suffix, padding):
    store.write("a.tar", tar(("f", b"1"), suffix=suffix) + bytes(padding))
    assert contents(store.obtain(path="a.tar")) == {"f": b"1"}


def test_the_skippable_frames_of_parallel_zstd_are_skipped(store):
    plain, skippable = tar(*FILES.items(), suffix="tar"), b"\x50\x2a\x4d\x18\x04\0\0\0size"
    frames = [skippable + zstandard.compress(part) for part in (plain[:5000], b"", plain[5000:])]
    store.write("a.tar.zst", b"".join(frames))
    assert contents(store.obtain(path="a.tar.zst")) == FILES


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_dialect_of_tar_gives_the_same_names(store, format):
    names = ["x" * 100, "é" * 60 + "/" + "y" * 100, "a b"]
    headers = [member("label", b"V"), *map(member, names)]
    store.write("a.tar", b"".join(header.tobuf(format) for header in headers) + bytes(1024))
    assert contents(store.obtain(path="a.tar")) == dict.fromkeys(names, b"")


@pytest.mark.parametrize(("system", "stored"), [(3, "é".encode()), (0, "éé".encode("cp437"))])
def test_a_zip_name_without_the_utf8_flag_is_read_as_its_system_wrote_it(store, system, stored):
    archive = zipped(("??", b"1")).replace(b"??", stored)
    store.write("a.zip", archive.replace(b"PK\1\2\x14\3", b"PK\1\2\x14" + bytes([system])))
    assert contents(store.obtain(path="a.zip")) == {"é" if system else "éé": b"1"}


def test_a_hard_link_to_a_symbolic_link_is_a_link_that_must_stay_inside_too(store):
    members = [("f", b"1"), link("a/first", "../f")]
    store.write("in.tar", tar(*members, member("b/second", tarfile.LNKTYPE, linkname="a/first")))
    assert os.readlink(store.obtain(path="in.tar") / "b/second") == "../f"
    store.write("out.tar", tar(*members, member("second", tarfile.LNKTYPE, linkname="a/first")))
    with pytest.raises(SetupError, match="outside the archive"):
        store.obtain(path="out.tar")


def test_inner_links_and_run_bits_are_kept_and_nothing_is_writable(store):
    members = [
        member(".", tarfile.DIRTYPE),
        link("bin/alias", "../tool"),
        ("./tool", b"older"),
        (member("./tool", mode=0o4777), b"#!/bin/sh"),
        (member("secret", mode=0o000), b"data"),
        member("twin", tarfile.LNKTYPE, linkname="./tool"),
        link("dangling", "nothing"),
        member("void", tarfile.DIRTYPE, mode=0),
    ]
    folder = store.obtain(path=str(store.write("a.tar.gz", tar(*members))))
    assert os.readlink(folder / "bin/alias") == "../tool"
    assert (folder / "bin/alias").read_bytes() == (folder / "twin").read_bytes() == b"#!/bin/sh"
    modes = [(folder / name).stat().st_mode & 0o7722 for name in ("tool", "twin", "secret", "void", ".")]
    assert modes == [0o500, 0o500, 0o400, 0o500, 0o500]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_LZMA])
def test_a_zip_keeps_links_run_bits_and_folders_written_on_windows(store, method):
    members = [("tool", b"x", 0o100755), ("alias", b"tool", 0o120777), ("sub\\file", b"y"), ("void/", b"")]
    folder = store.obtain(path=str(store.write("a.zip", zipped(*members, method=method))))
    assert contents(folder) == {"tool": b"x", "alias": b"x", "sub/file": b"y"}
    assert (folder / "alias").is_symlink()
    assert (folder / "tool").stat().st_mode & 0o100
    assert (folder / "void").is_dir()


@pytest.mark.skipif(os.uname().sysname != "Linux" or not shutil.which("tar"), reason="needs GNU tar")
@pytest.mark.parametrize("format", ["gnu", "posix"])
def test_sparse_files_and_names_that_are_not_utf8_survive(store, format):
    source = store.write(os.fsdecode(b"source/caf\xe9"), b"latin").parent
    with (source / "sparse").open("wb") as file:
        file.seek(2_000_000)
        file.write(b"end")
    subprocess.run(["tar", "-cSzf", "../a.tgz", f"--format={format}", "."], cwd=source, check=True)
    folder = store.obtain(path="a.tgz")
    assert contents(folder) == contents(source)
    assert store.cache.digest(folder) == store.cache.digest(source)


@pytest.mark.skipif(os.uname().sysname != "Linux" or not shutil.which("tar"), reason="needs GNU tar")
def test_an_incremental_tar_gives_the_folder_that_was_packed(store):
    for name in ("a", "sub/b", "long" * 40 + "/c"):
        store.write(f"source/{name}", name.encode())
    source = store.root / "source"
    subprocess.run(["tar", "-g", "../snapshot", "-czf", "../a.tgz", "."], cwd=source, check=True)
    assert contents(store.obtain(path="a.tgz")) == contents(source)


@pytest.mark.parametrize("marker", [b"", b"PK\x07\x08", b"PK00"], ids=["whole", "split", "split in vain"])
def test_a_zip_may_name_its_top_folder_or_be_split_into_one_part(store, marker):
    store.write("a.zip", marker + zipped(("/", b""), ("a.txt", b"hello")))
    assert contents(store.obtain(path="a.zip")) == {"a.txt": b"hello"}


def test_many_small_files_are_no_bomb_however_well_they_compress(store):
    sample = tar(*((f"{number:06}.txt", b"1") for number in range(1000)), suffix="tar.bz2")
    archive = GrowingFile(store.write("a.tar.bz2", sample * 200), complete=True)
    Limits(archive).members.check(1000 * 200)
    with pytest.raises(SetupError, match="members"):
        Limits(archive).members.check(archive.size + 1)


UNSAFE = {
    "parent": lambda outside: tar(("../x", b"x")),
    "absolute": lambda outside: tar((f"{outside}/x", b"x")),
    "link upwards": lambda outside: tar(link("a/l", "../../x")),
    "absolute link": lambda outside: tar(link("l", str(outside)), ("l/x", b"x")),
    "file under a link": lambda outside: tar(link("l", "."), ("l/x", b"x")),
    "links that lead out together": lambda outside: tar(link("a/up", ".."), link("out", "a/up/..")),
    "link loop": lambda outside: tar(link("a", "b"), link("b", "a")),
    "hard link": lambda outside: tar(member("l", tarfile.LNKTYPE, linkname=f"{outside}/kept")),
    "hard link to nothing": lambda outside: tar(member("l", tarfile.LNKTYPE, linkname="absent")),
    "device": lambda outside: tar(member("null", tarfile.CHRTYPE)),
    "pipe": lambda outside: tar(member("pipe", tarfile.FIFOTYPE)),
    "depth": lambda outside: tar(("d/" * 200 + "x", b"x")),
    "zip parent": lambda outside: zipped(("..\\x", b"x")),
    "zip absolute": lambda outside: zipped((f"{outside}/x", b"x")),
    "zip link": lambda outside: zipped(("l", bytes(outside), 0o120777)),
    "zip bzip2": lambda outside: zipped(("x", b"x"), method=zipfile.ZIP_BZIP2),
}


@pytest.mark.parametrize("case", UNSAFE)
def test_an_unsafe_archive_is_refused_and_leaves_nothing(store, case):
    outside = store.write("outside/kept", b"mine").parent
    store.write("a.tar", UNSAFE[case](outside))
    assert "the archive was refused: its member" in store.error(path="a.tar")
    assert contents(outside) == {"kept": b"mine"}
    assert store.cached_files() == []


@pytest.mark.parametrize("suffix", [*COMPRESSORS, "zip"])
def test_an_archive_that_is_cut_short_is_never_taken_for_whole(store, suffix):
    files = [("a", noise(20_000)), ("b", noise(20_000, 1))]
    archive = zipped(*files) if suffix == "zip" else tar(*files, suffix=suffix)
    for length in (0, 3, 20_992, len(archive) // 2):  # The third is the end of a plain tar's first member.
        store.write(f"a.{suffix}", archive[:length])
        assert "not a whole tar or zip archive" in store.error(path=f"a.{suffix}")


def test_a_damaged_header_or_checksum_inside_an_archive_is_noticed(store):
    plain = bytearray(tar(("a", b"1"), ("b", b"2"), suffix="tar"))
    plain[1024] ^= 1
    compressed = bytearray(tar(("a", b"1")))
    compressed[-8] ^= 1
    for archive in (plain, compressed):
        store.write("a.tar", archive)
        assert "not a whole tar or zip archive" in store.error(path="a.tar")


def test_any_damage_gives_a_tree_or_our_own_error(store):
    files = [("d/" + "n" * 110, b"abc" * 50), ("e", b"f")]
    archives = [zipped(*files), *(tar(*files, suffix=suffix) for suffix in COMPRESSORS)]
    chance = random.Random(0)
    refused = 0
    for archive in map(bytearray, archives * 15):
        archive[chance.randrange(min(len(archive), 3000))] = chance.randrange(256)
        store.write("a.tar", archive)
        try:
            assert store.obtain(path="a.tar").is_dir()
        except SetupError:
            refused += 1
    assert refused > 30


def test_the_limits_can_be_moved_by_the_environment(store, monkeypatch):
    for name, archive in [("a.tar.gz", tar(*FILES.items())), ("a.zip", zipped(*FILES.items()))]:
        store.write(name, archive)
        monkeypatch.setenv("HARNESS_MAX_UNPACKED_BYTES", "1e6")
        assert "limit of 1.0 MB; if you trust it, raise HARNESS_MAX_UNPACKED_BYTES" in store.error(path=name)
        monkeypatch.setenv("HARNESS_MAX_UNPACKED_BYTES", "2e6")
        monkeypatch.setenv("HARNESS_MAX_UNPACKED_MEMBERS", "4")
        assert "limit of 4 members" in store.error(path=name)
        monkeypatch.setenv("HARNESS_MAX_UNPACKED_MEMBERS", "5")
        assert contents(store.obtain(path=name)) == FILES


@pytest.mark.parametrize(
    ("header", "repeats", "message"),
    [
        (member("zeros", size=8 << 30), 1, "more than the limit of 2.0 GB"),
        (member("name", tarfile.GNUTYPE_LONGNAME, size=7 << 30), 1, "header is absurdly long"),
        (member("d", tarfile.DIRTYPE), 60_000, "more than the limit of 50,000 members"),
    ],
    ids=["contents", "name", "members"],
)
def test_a_bomb_is_refused_under_a_cap_on_memory_and_time(store, server, header, repeats, message):
    zeros = zstandard.compress(bytes(1 << 24)) * (513 if header.size else 1)
    bomb = zstandard.compress(header.tobuf(tarfile.GNU_FORMAT) * repeats) + zeros
    process = store.start(before=CAPS, url=server.serve("/a.tar.zst", bomb), sha256=sha256(bomb))
    assert message in process.communicate()[0]
    assert [path.name for path in store.cached_files() if "downloads" not in path.parts] == []

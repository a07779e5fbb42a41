import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.archives import contents, noise, sha256, tar
from support.server import Reply, wait_until
from support.store import Store, overwrite

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.cache import Cache, default_root

FILES = {"first.bin": noise(3_000_000), "sub/second.bin": noise(1_000_000, 1)}
ARCHIVE = tar(*FILES.items())
SUM = sha256(ARCHIVE)

WATCH_OPENED = """
opened = []
sys.addaudithook(lambda event, args: opened.append(str(args[0])) if event == "open" else None)
"""


def printed(process):
    return process.communicate()[0].splitlines()


def writes(text):
    return lambda folder: (folder / "value").write_text(text)


def test_eight_processes_share_one_download_and_one_unpacking(store, server):
    url = server.serve("/a.tar.gz", Reply(ARCHIVE, stall_after=1000))
    processes = [store.start(url=url, sha256=SUM) for _ in range(8)]
    wait_until(lambda: len(list(store.cache.root.glob("leases/*.lease"))) == 8)
    server.release()
    outputs = [printed(process) for process in processes]
    folder = store.obtain(url=url, sha256=SUM)
    assert contents(folder) == FILES
    assert {lines[-1] for lines in outputs} == {str(folder)}
    assert sorted(map(len, outputs)) == [1] * 7 + [3]
    assert server.count() == 1


def test_killing_the_process_that_unpacks_lets_a_waiting_one_resume(store, server):
    url = server.serve("/a.tar.gz", Reply(ARCHIVE, stall_after=3_500_000), ARCHIVE)
    holder = store.start(url=url, sha256=SUM)
    wait_until(lambda: list(store.cache.root.rglob("first.bin")))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(store.obtain, url=url, sha256=SUM)
        holder.kill()
        assert contents(waiting.result()) == FILES
    assert server.requests[1].headers["Range"]
    assert len(list(store.cache.root.rglob("first.bin"))) == 1


@pytest.mark.parametrize(
    "archive", [ARCHIVE, tar(("zeros", bytes(2_000_000)))], ids=["downloading", "unpacking"]
)
def test_running_out_of_room_is_explained_and_the_next_run_recovers(store, server, archive):
    keys = {"url": server.serve("/a.tar.gz", archive), "sha256": sha256(archive)}
    cap = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
    assert f"asset 'thing': no room in {store.cache.root}" in printed(store.start(before=cap, **keys))[-1]
    assert all(path.stat().st_size < 100_000 for path in store.cached_files())
    assert sum(map(len, contents(store.obtain(**keys)).values())) >= 2_000_000


def test_a_cache_that_cannot_be_made_is_explained(store, server):
    store.cache.root.write_text("a file in the way")
    error = store.error(url=server.serve("/a.tar.gz", ARCHIVE), sha256=SUM)
    assert f"Not a directory: {store.cache.root}" in error


def swap_for_link(folder):
    (folder / "first.bin").rename(folder.parent / "moved")
    (folder / "first.bin").symlink_to(folder.parent / "moved")


DAMAGE = {
    "cut short": lambda folder: overwrite(folder / "first.bin", b"short"),
    "same size and time": lambda folder: overwrite(folder / "first.bin", noise(3_000_000, 2)),
    "deleted": lambda folder: (folder / "first.bin").unlink(),
    "swapped for a link": swap_for_link,
    "folder moved": lambda folder: (folder / "sub").rename(folder / "other"),
    "file added": lambda folder: (folder / "stray.png").write_bytes(b"x"),
    "manifest deleted": lambda folder: (folder.parent / "manifest.json").unlink(),
    "manifest garbled": lambda folder: (folder.parent / "manifest.json").write_bytes(b'{"entry": "\xff'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tree_is_repaired_without_the_network(store, server, damage):
    url = server.serve("/a.tar.gz", ARCHIVE)
    folder = store.obtain(url=url, sha256=SUM)
    time.sleep(0.02)  # A tick of the file system's clock.
    for path in (folder, folder / "sub"):
        path.chmod(0o755)
    DAMAGE[damage](folder)
    assert store.obtain(url=url, sha256=SUM, offline=True) == folder
    assert contents(folder) == FILES
    assert not (folder / "first.bin").is_symlink()


def test_a_damaged_download_is_fetched_again(store, server):
    url = server.serve("/a.tar.gz", ARCHIVE)
    overwrite(store.obtain(url=url, sha256=SUM, unpack=False), b"damaged")
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES
    assert server.count() == 2


def test_an_entry_copied_over_another_is_not_believed(store):
    one, two = (store.cache.computed("values", key, writes(key)) for key in "12")
    two.parent.rename(store.root / "aside")
    shutil.copytree(one.parent, two.parent)
    assert store.cache.lookup("values", "2") is None


def test_a_cache_restored_elsewhere_with_new_times_is_checked_and_kept(store, server, tmp_path_factory):
    url = server.serve("/a.tar.gz", ARCHIVE)
    store.obtain(url=url, sha256=SUM)
    restored = Store(tmp_path_factory.mktemp("restored"))
    shutil.copytree(store.cache.root, restored.cache.root, copy_function=shutil.copy)
    assert contents(restored.obtain(url=url, sha256=SUM, offline=True)) == FILES
    assert restored.output.getvalue() == ""
    restored.close()


def test_a_warm_asset_is_silent_reads_no_contents_and_imports_no_network_code(store, server):
    keys = {"url": server.serve("/a.tar.gz", ARCHIVE), "sha256": SUM}
    local = store.write("local.tar.gz", tar(("local.bin", b"x")))
    folder = store.obtain(**keys)
    time.sleep(0.05)  # A file that has only just been written is not remembered.
    store.obtain(path=str(local))
    after = f"""
store.obtain(path={str(local)!r})
store.cache.digest({str(folder)!r})
print(store.cache.digest({str(folder / "first.bin")!r}))
print([name for name in opened if name.endswith((".bin", ".gz"))])
print([name for name in ("requests", "rich", "isal", "tarfile") if name in sys.modules])
"""
    lines = printed(store.start(before=WATCH_OPENED, after=after, **keys))
    assert lines == [str(folder), sha256(FILES["first.bin"]), "[]", "[]"]


def test_a_value_is_computed_once_when_many_ask_together(store):
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.05)
        writes("42")(folder)

    with ThreadPoolExecutor(6) as pool:
        folders = set(pool.map(lambda _: store.cache.computed("values", {"a": 1, "b": 2}, build), range(6)))
    assert len(builds) == 1
    assert folders == {store.cache.lookup("values", {"b": 2, "a": 1})}
    assert store.cache.lookup("values", {"a": 1, "b": 3}) is None


def test_a_failed_build_stores_nothing(store):
    def build(folder):
        writes("half")(folder)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        store.cache.computed("values", 1, build)
    assert store.cached_files() == []


def test_a_fresh_cache_computes_again_but_keeps_downloads(store, server):
    url = server.serve("/a.tar.gz", ARCHIVE)
    folder = store.obtain(url=url, sha256=SUM)
    store.cache.computed("values", 1, writes("old"))
    store.cache.close()
    store.cache = Cache(store.cache.root, computed_root=store.root / "fresh")
    assert contents(store.cache.computed("values", 1, writes("new"))) == {"value": b"new"}
    assert store.obtain(url=url, sha256=SUM, offline=True) == folder


def test_a_digest_sees_a_change_in_place_with_size_and_time_kept(store):
    outside = store.write("data/file", b"aaaa")
    inside = store.cache.computed("values", 1, writes("aaaa")) / "value"
    time.sleep(0.05)
    for file in (outside, inside):
        before = store.cache.digest(file), store.cache.digest(file.parent)
        overwrite(file, b"bbbb")
        assert (before[0], store.cache.digest(file)) == (sha256(b"aaaa"), sha256(b"bbbb"))
        assert store.cache.digest(file.parent) != before[1]


def test_files_of_equal_size_and_times_that_trade_places_are_told_apart(store):
    one, two = store.root / "a/model", store.root / "b/model"
    for _ in range(1000):  # Until both are written within one tick of the file system's clock.
        store.write(one, b"1"), store.write(two, b"2")
        if one.stat().st_ctime_ns == two.stat().st_ctime_ns:
            break
    time.sleep(0.05)
    assert store.cache.digest(one) == sha256(b"1")
    one.parent.rename(store.root / "old")
    two.parent.rename(one.parent)
    assert store.cache.digest(one) == Cache(store.cache.root).digest(one) == sha256(b"2")


def test_a_change_after_an_entry_was_handed_out_can_be_found(store):
    folder = store.cache.computed("values", 1, writes("aaaa"), "labels")
    assert store.cache.alterations() == []
    overwrite(folder / "value", b"bb")
    assert store.cache.alterations() == ["labels: value has changed"]


def test_in_a_checkout_only_files_are_read_only_so_that_git_can_clean_it(store):
    (store.folder / ".git").mkdir()
    folder = store.cache.computed("values", 1, writes("1"))
    assert [bool(it.stat().st_mode & 0o200) for it in (folder, folder / "value")] == [True, False]


def test_a_folders_digest_covers_names_and_linked_files_but_not_bytecode(store):
    folder = store.write("data/a", b"1").parent
    (folder / "linked").symlink_to(store.write("elsewhere/b", b"2").parent)
    (folder / "loop").symlink_to(folder)
    first = store.cache.digest(folder)
    store.write("data/__pycache__/a.pyc", b"")
    assert store.cache.digest(folder) == first
    store.write("elsewhere/b", b"3")
    second = store.cache.digest(folder)
    (folder / "a").rename(folder / "c")
    assert len({first, second, store.cache.digest(folder)}) == 3


def test_the_digest_of_a_missing_file_names_it(store):
    with pytest.raises(SetupError, match=r"absent\.onnx"):
        store.cache.digest(store.root / "absent.onnx")


def test_the_environment_chooses_the_cache(monkeypatch, tmp_path):
    assert default_root().name == "pytest-model-matrix"
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    assert default_root() == tmp_path

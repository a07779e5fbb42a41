import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from support.archives import contents, noise, sha256, tar
from support.server import Reply, wait_until
from support.store import overwrite

from pytest_model_matrix.cli import main
from pytest_model_matrix.store.cache import Cache

DAY = 86400


@pytest.fixture
def harness_cache(store, capsys):
    def run(*words):
        code = main(["cache", *words, "--cache", str(store.cache.root)])
        return code, "".join(capsys.readouterr())

    return run


def stored(store, label, days_ago=0):
    folder = store.cache.computed(
        "values", label, lambda it: (it / "value").write_bytes(bytes(10_000)), label
    )
    os.utime(folder.parent, (time.time() - days_ago * DAY,) * 2)
    return folder


def test_an_absent_cache_is_empty_and_stays_absent(store, harness_cache):
    for action in ("list", "verify", "prune"):
        code, out = harness_cache(action)
        assert (code, "0 entries" in out) == (0, True)
    assert harness_cache("dir") == (0, f"{store.cache.root}\n")
    assert not store.cache.root.exists()


def test_the_list_has_labels_sizes_and_what_is_in_use(store, harness_cache):
    stored(store, "idle", days_ago=1)
    store.cache.close()
    stored(store, "busy")
    busy, idle, total = harness_cache()[1].splitlines()
    assert busy.endswith("busy  (in use)")
    assert idle.endswith("idle")
    assert idle.split()[:2] == ["10.2", "kB"]
    assert total.startswith("2 entries")


def test_verify_finds_decay_that_left_size_and_times_alone_and_the_next_run_repairs_it(store, harness_cache):
    folder = stored(store, "decayed")
    stored(store, "sound")
    assert harness_cache("verify")[0] == 0
    overwrite(folder / "value", noise(10_000))
    # Only a disk can change a file and not its times, so make the manifest agree with the new ones.
    manifest_file = folder.parent / "manifest.json"
    manifest = json.loads(manifest_file.read_text())
    manifest["files"]["value"][0][2] = (folder / "value").stat().st_ctime_ns
    manifest_file.write_text(json.dumps(manifest))
    assert store.cache.lookup("values", "decayed") == folder

    code, out = harness_cache("verify")
    assert code == 1
    assert "decayed: value has changed" in out
    assert "sound" not in out
    assert contents(stored(store, "decayed")) == {"value": bytes(10_000)}


@pytest.mark.parametrize(
    ("words", "left"),
    [
        ([], {0, 10}),
        (["--older-than", "1w"], {0}),
        (["--max-size", "25kB"], {0, 10}),
        (["--max-size", "1GB"], {0, 10, 40}),
        (["--all"], set()),
        (["--all", "--dry-run"], {0, 10, 40}),
    ],
)
def test_prune_removes_the_longest_unused(store, harness_cache, words, left):
    folders = {days: stored(store, str(days), days) for days in (0, 10, 40)}
    store.cache.close()
    assert harness_cache("prune", *words)[0] == 0
    assert {days for days, folder in folders.items() if folder.exists()} == left


def test_using_an_entry_makes_it_recent(store, harness_cache):
    folder = stored(store, "old", days_ago=40)
    store.cache.lookup("values", "old")
    store.cache.close()
    harness_cache("prune")
    assert folder.exists()


def test_prune_leaves_alone_what_the_cache_did_not_make(store, harness_cache):
    stored(store, "ours")
    store.cache.close()
    lookalike = "values/" + "a" * 32
    theirs = ["notes.txt", "values/mine/data/x", f"{lookalike}/manifest.json", f"{lookalike}.lock"]
    theirs += [f"{lookalike}.part", "digests/mine.memo", "leases/flat.lease"]
    for name in theirs:
        store.write(f"../cache/{name}", b"{}")
    assert "removed 1 entry" in harness_cache("prune", "--all")[1]
    assert all((store.cache.root / name).exists() for name in theirs)


def test_prune_spares_what_another_process_uses_or_fetches_until_it_dies(store, server, harness_cache):
    archive = tar(("f", noise(5000)))
    user = store.start(url=server.serve("/used.bin", b"x"), sha256=sha256(b"x"), after="input()")
    url = server.serve("/a.tar.gz", Reply(archive, stall_after=100))
    fetcher = store.start(url=url, sha256=sha256(archive))
    wait_until(lambda: user.stdout.readline().endswith("data/used.bin\n"))
    server.wait_for_request("/a.tar.gz")

    out = harness_cache("prune", "--all")[1]
    assert out.count("a run is using it") == 3
    assert "removed 0 entries" in out

    for process in (user, fetcher):
        process.kill()
        process.wait()
    assert "removed 3 entries" in harness_cache("prune", "--all")[1]
    assert store.cached_files() == []


def test_an_entry_made_by_another_process_can_be_held(store, harness_cache):
    folder = stored(store, "derived")
    store.cache.close()
    store.cache.hold(folder / "value")
    harness_cache("prune", "--all")
    assert folder.exists()


def test_what_a_child_used_is_held_for_as_long_as_its_runner_lives(store, harness_cache):
    child = Cache(store.cache.root, lease=store.cache.shared_lease())
    folder = child.computed("values", "shared", lambda it: (it / "value").touch())
    child.close()
    harness_cache("prune", "--all")
    assert folder.exists()
    store.cache.close()
    harness_cache("prune", "--all")
    assert not folder.exists()


def test_pruning_options_without_prune_are_an_error(harness_cache):
    code, out = harness_cache("list", "--all")
    assert code == 2
    assert "go with `harness cache prune`" in out


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can act as other users")
def test_in_a_groups_cache_each_user_prunes_only_their_own_entries(store, harness_cache, request):
    stored(store, "warm")  # Every import is done now: other users may be unable to read this Python.
    store.cache.close()
    harness_cache("prune", "--all")
    shared = Path(tempfile.mkdtemp())  # Nor may they enter pytest's folders.
    request.addfinalizer(lambda: shutil.rmtree(shared))
    shared.chmod(0o777)

    def as_user(user, action):
        if (child := os.fork()) == 0:
            try:
                os.setgroups([])
                os.setgid(65534)
                os.setuid(user)
                os.umask(0o002)
                store.cache = Cache(shared)
                os._exit(0 if action() else 1)
            finally:
                os._exit(2)
        return os.waitpid(child, 0)[1] == 0

    assert as_user(1001, lambda: stored(store, "theirs"))
    assert as_user(1002, lambda: stored(store, "mine"))
    assert as_user(1002, lambda: "theirs: it is another user's" in harness_cache("prune", "--all")[1])
    assert as_user(1001, lambda: store.cache.lookup("values", "theirs") and stored(store, "mine"))
    assert as_user(1001, lambda: "removed 2 entries" in harness_cache("prune", "--all")[1])

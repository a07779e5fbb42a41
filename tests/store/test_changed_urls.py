"""A checksum that was left behind must not make the cache answer for another URL."""

import shutil

import pytest
from support.archives import contents, sha256, tar
from support.store import Store

from pytest_model_matrix.store.keys import OUT_PLACEHOLDER

OLD, NEW = tar(("m", b"old")), tar(("m", b"new"))
SUM = sha256(OLD)
FORMS = {
    "unpacked": lambda url: {"url": url, "sha256": SUM},
    "kept": lambda url: {"url": url, "sha256": SUM, "unpack": False},
    "among files": lambda url: {"files": {"a": {"url": [url], "sha256": SUM}}},
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_new_url_is_checked_once(store, server, form):
    path = store.obtain(**form(server.serve("/v1/m.tgz", OLD, NEW)))
    server.serve("/v2/m.tgz", NEW)
    server.serve("/v1/n.tgz", NEW)
    for changed in ("/v2/m.tgz", "/v1/n.tgz", "/v1/m.tgz?version=2"):
        assert sha256(NEW) in store.error(**form(server.url + changed))
    assert "404" in store.error(**form(server.url + "/gone/m.tgz"))

    moved = form(server.serve("/moved/m.tgz", OLD))
    assert "never been seen to have this checksum" in store.error(offline=True, **moved)
    assert store.obtain(**moved) == store.obtain(**moved) == store.obtain(offline=True, **moved) == path
    assert server.count("/moved/m.tgz") == 1


def test_renewed_credentials_and_an_added_mirror_fetch_nothing(store, server):
    url = server.serve("/m.tgz", OLD)
    store.obtain(url=f"{url}?id=1&X-Amz-Signature=a&token=a".replace("://", "://me:a@"), sha256=SUM)
    store.obtain(url=[f"{server.url}/new.tgz", f"{url}?id=1&X-Amz-Signature=b&token="], sha256=SUM)
    assert server.count() == 1


def test_a_field_of_signed_urls_counts_where_there_is_no_signature(store, server):
    url = server.serve("/m.tgz", OLD, NEW)
    store.obtain(url=f"{url}?sr=b&se=1&sig=a", sha256=SUM)
    store.obtain(url=f"{url}?sr=b&se=2&sig=b", sha256=SUM)
    assert "never been seen" in store.error(url=f"{url}?sr=16000", sha256=SUM, offline=True)


def test_a_local_mirror_that_changes_in_place_is_noticed(store):
    store.write("m.tgz", OLD)
    store.obtain(url="m.tgz", sha256=SUM)
    store.write("m.tgz", NEW)
    assert sha256(NEW) in store.error(url="m.tgz", sha256=SUM, offline=True)


@pytest.mark.parametrize(
    "file",
    [OLD, None, f"version https://git-lfs.github.com/spec/v1\noid sha256:{SUM}\n".encode()],
    ids=["present", "absent", "LFS pointer"],
)
def test_a_restored_cache_serves_a_checkout_in_another_folder(store, tmp_path_factory, file):
    store.obtain(url=store.write("data/m.tgz", OLD).as_uri(), sha256=SUM)
    other = Store(tmp_path_factory.mktemp("other"))
    shutil.copytree(store.cache.root, other.cache.root, copy_function=shutil.copy)
    if file:
        other.write("data/m.tgz", file)
    url = (other.root / "data/m.tgz").as_uri()
    assert contents(other.obtain(url=url, sha256=SUM, offline=True)) == {"m": b"old"}
    other.close()


def test_the_key_of_a_ci_cache_ignores_tokens(project):
    url = "https://me:${env.T}@example.org/m.tgz?token=${env.T}"
    project.write(
        "matrix.yaml", f"assets: {{a: {{url: '{url}', sha256: {SUM}}}}}\ntests: {{t: {{command: [ls, $a]}}}}"
    )
    with_token, without = (project.harness("fetch", "--key", env=env) for env in ({"T": "a"}, {}))
    assert (with_token.code, with_token.out) == (0, without.out)


def test_what_was_fetched_with_a_token_serves_a_run_with_a_placeholder(store, server, monkeypatch):
    url = server.serve("/m.tgz", OLD)
    for token, offline in ("the-real-token", False), ("a-placeholder", True):
        monkeypatch.setenv("ASSETS_TOKEN", token)
        store.obtain(url=f"{url}?key={token}", sha256=SUM, offline=offline)
        command = ["touch", f"{OUT_PLACEHOLDER}/{token}"]
        store.obtain(command=command, env={"AUTH": f"Bearer {token}"}, inputs=[], run=token)
    assert len(store.commands) == 1

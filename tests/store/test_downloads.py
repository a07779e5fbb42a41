import gzip
import hashlib
import shutil
import socket
import ssl
import subprocess
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.archives import contents, noise, sha256, tar
from support.server import Reply, Server, wait_until

from pytest_model_matrix.errors import SetupError

FILES = {"model/weights.bin": noise(300_000), "labels.txt": b"cat\ndog\n"}
ARCHIVE = tar(*FILES.items())
SUM = sha256(ARCHIVE)
HALF = len(ARCHIVE) // 2
PAGE = b"<!DOCTYPE html><html><body>Please sign in</body></html>"
SECRET = "s3cr3t"


@pytest.fixture
def closed_url():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def ranges(server):
    return [request.headers["Range"] for request in server.requests]


def redirect(location):
    return Reply(status=302, headers={"Location": location})


@pytest.mark.parametrize("algorithm", ["sha256", "sha512", "md5"])
def test_a_file_is_fetched_once_under_its_own_name(store, server, algorithm):
    keys = {
        "url": server.serve("/my%20model.onnx", b"weights") + "?download=1",
        algorithm: hashlib.new(algorithm, b"weights").hexdigest().upper(),
    }
    path = store.obtain(**keys)
    assert (path.name, path.read_bytes()) == ("my model.onnx", b"weights")
    assert store.obtain(**keys) == path
    assert server.count() == 1
    assert store.cache.digest(path) == sha256(b"weights")


def test_an_archive_of_unannounced_length_is_unpacked(store, server):
    url = server.serve("/a.tar.gz", Reply(ARCHIVE, announce_length=False))
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES


def test_a_name_in_a_url_cannot_lead_out_of_the_cache(store, server):
    path = store.obtain(url=server.serve("/..%2F..%2Fx.bin", b"x"), sha256=sha256(b"x"))
    assert path.parts[-2:] == ("data", "x.bin")


def test_a_download_without_a_checksum_is_not_even_requested(store, server):
    assert "harness pin" in store.error(url=server.serve("/a.bin", b"x"))
    assert server.count() == 0


def test_a_dropped_connection_resumes_where_it_stopped(store, server):
    url = server.serve("/a.tar.gz", Reply(ARCHIVE, drop_after=HALF), ARCHIVE)
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES
    assert ranges(server) == [None, f"bytes={HALF}-"]


def test_a_server_that_ignores_range_starts_the_file_again(store, server):
    url = server.serve("/a.tar.gz", Reply(ARCHIVE, drop_after=HALF), Reply(ARCHIVE, ranges=False))
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES
    assert server.count() == 2


@pytest.mark.parametrize(
    "replies",
    [
        [Reply(noise(len(ARCHIVE)), drop_after=HALF)],
        [Reply(noise(3 * len(ARCHIVE)), drop_after=2 * len(ARCHIVE))],
        [Reply(ARCHIVE, drop_after=HALF), Reply(ARCHIVE, headers={"Content-Range": "bytes 7-9/10"})],
    ],
    ids=["first part was wrong", "first part was too long", "wrong range is sent"],
)
def test_a_resume_that_goes_wrong_starts_again(store, server, replies):
    url = server.serve("/a.tar.gz", *replies, ARCHIVE)
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES
    assert ranges(server)[2:] == [None]


def test_a_connection_that_keeps_dropping_is_followed_while_it_makes_headway(store, server, monkeypatch):
    monkeypatch.setenv("HARNESS_DOWNLOAD_TRIES", "2")
    url = server.serve("/a.tar.gz", Reply(ARCHIVE, drop_after=len(ARCHIVE) // 3 + 1))
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES
    assert server.count() == 3


def test_a_connection_that_always_drops_at_one_place_is_given_up(store, server, monkeypatch):
    monkeypatch.setenv("HARNESS_DOWNLOAD_TRIES", "2")
    url = server.serve("/a.tar.gz", Reply(ARCHIVE, drop_after=HALF, ranges=False))
    assert "the connection closed early (2 tries)" in store.error(url=url, sha256=SUM)


@pytest.mark.parametrize(
    "reply",
    [Reply(ARCHIVE, stall_after=0), Reply(ARCHIVE, seconds_per_byte=0.01)],
    ids=["silence", "trickle"],
)
def test_a_stall_is_given_up(store, server, monkeypatch, reply):
    monkeypatch.setenv("HARNESS_STALL_TIMEOUT", "0.1")
    error = store.error(url=server.serve("/a.tar.gz", reply), sha256=SUM)
    assert "stalled for 0.1 s (HARNESS_STALL_TIMEOUT) (2 tries)" in error


def test_a_connection_that_is_never_accepted_is_given_up(store, monkeypatch):
    monkeypatch.setenv("HARNESS_CONNECT_TIMEOUT", "0.05")
    monkeypatch.setenv("HARNESS_STALL_TIMEOUT", "0.05")
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        error = store.error(url=f"http://127.0.0.1:{listener.getsockname()[1]}/a.tar.gz", sha256=SUM)
    assert "no connection in 0.05 s" in error or "stalled for 0.05 s" in error


def test_a_busy_server_is_retried_no_sooner_than_it_asks(store, server):
    url = server.serve("/a.tar.gz", Reply(status=503), Reply(status=429, headers={"Retry-After": 1}), ARCHIVE)
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES
    _, refused, served = server.requests
    assert served.time - refused.time >= 1


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": 7200, "RateLimit": '"api";r=0;t=1'},
        {"RateLimit": '"day";r=50;t=80000, "resolvers";r=0;t=7200'},
        {"RateLimit": "limit=100, remaining=0, reset=7200"},
        {"RateLimit-Reset": 7200},
        {"X-RateLimit-Reset": 7200},
    ],
)
def test_a_wait_of_hours_is_understood_and_not_sat_out(store, server, headers):
    url = server.serve("/a.tar.gz", Reply(status=429, headers=headers))
    assert "asks for a wait of 7200 s" in store.error(url=url, sha256=SUM)


def test_404_is_not_retried_and_names_asset_url_and_status(store, server):
    url = f"{server.url}/gone.tar.gz"
    assert store.error(url=url, sha256=SUM) == f"asset 'thing': {url}: HTTP 404 Not Found"
    assert server.count() == 1
    assert store.cached_files() == []


def test_mirrors_are_tried_in_order_before_any_is_retried(store, server, closed_url):
    mirrors = [
        f"{closed_url}/a.tar.gz",
        server.serve("/busy.tar.gz", Reply(status=503)),
        server.serve("/page.tar.gz", PAGE),
        server.serve("/other.tar.gz", tar(("intruder", b"x"))),
        server.serve("/good.tar.gz", ARCHIVE),
        server.serve("/spare.tar.gz", ARCHIVE),
    ]
    assert contents(store.obtain(url=mirrors, sha256=SUM)) == FILES
    assert [server.url + request.path for request in server.requests] == mirrors[1:-1]


def test_when_all_mirrors_fail_each_has_its_reason(store, server, closed_url, monkeypatch):
    monkeypatch.setenv("HARNESS_DOWNLOAD_TRIES", "1")
    error = store.error(url=[f"{closed_url}/a.tar", f"{server.url}/a.tar", "file:a.tar"], sha256=SUM)
    reasons = [line.rpartition(": ")[2] for line in error.splitlines()[1:]]
    assert reasons == ["Connection refused", "HTTP 404 Not Found", "No such file or directory"]


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        (PAGE, "looks like a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"", "it is empty"),
        (tar(("../escape", b"x")), "the file has changed"),
        (tar(("valid", b"x")), "the file has changed"),
    ],
    ids=["page", "pointer", "empty", "unsafe archive", "sound archive"],
)
def test_a_wrong_file_is_reported_by_its_checksum_and_not_cached(store, server, body, hint):
    error = store.error(url=server.serve("/a.tar.gz", body), sha256=SUM)
    assert all(text in error for text in (SUM, sha256(body), hint)), error
    assert store.cached_files() == []


@pytest.mark.parametrize("body", [ARCHIVE, gzip.compress(ARCHIVE)], ids=["only labelled", "compressed again"])
def test_content_encoding_leaves_the_published_checksum_valid(store, server, body):
    url = server.serve("/a.tar.gz", Reply(body, headers={"Content-Encoding": "gzip"}))
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES


def test_a_plain_file_compressed_in_transit_is_restored(store, server):
    url = server.serve("/vocab.txt", Reply(gzip.compress(b"words"), headers={"Content-Encoding": "gzip"}))
    assert store.obtain(url=url, sha256=sha256(b"words")).read_bytes() == b"words"


def test_private_headers_go_only_to_the_first_origin(store, server, other_server):
    mirrors = [other_server.url + "/absent.tar.gz", server.serve("/start.tar.gz", redirect("/next"))]
    server.serve("/next", redirect(other_server.serve("/cdn", ARCHIVE)))
    headers = {"Authorization": f"Bearer {SECRET}\n", "X-Key": SECRET}
    store.obtain(url=[server.url + "/absent.tar.gz", *mirrors], sha256=SUM, headers=headers)

    def sent(to):
        return [(request.headers["Authorization"], request.headers["X-Key"]) for request in to.requests]

    assert sent(server) == [(f"Bearer {SECRET}", SECRET)] * 3
    assert sent(other_server) == [(None, None)] * 2


def test_a_private_header_wins_over_netrc(store, server, monkeypatch):
    monkeypatch.setenv("NETRC", str(store.write("netrc", b"machine 127.0.0.1 login a password b")))
    store.obtain(url=server.serve("/a.tar.gz", ARCHIVE), sha256=SUM, headers={"Authorization": "Bearer t"})
    assert server.requests[0].headers["Authorization"] == "Bearer t"


def test_secrets_are_sent_but_neither_printed_nor_stored(store, server):
    url = server.serve("/a.tar.gz", Reply(status=503), ARCHIVE).replace("://", f"://me:{SECRET}@")
    store.obtain(url=f"{url}?token={SECRET}", sha256=SUM, headers={"X-Key": SECRET})
    assert server.requests[-1].target == f"/a.tar.gz?token={SECRET}"
    assert server.requests[-1].headers["Authorization"].startswith("Basic ")
    assert SECRET not in store.output.getvalue() + repr(contents(store.cache.root))


def test_no_failure_shows_a_secret(store, server, closed_url, monkeypatch):
    monkeypatch.setenv("HARNESS_DOWNLOAD_TRIES", "1")
    failures = [
        {"url": f"{closed_url}/a?token=a b'{SECRET}"},
        {"url": closed_url.replace("://", f"://me:{SECRET}@") + "/a"},
        {"url": closed_url.replace("://", f"://me:x{SECRET}/{SECRET}@") + "/a"},
        {"url": server.serve("/loop", redirect(f"/loop?token={SECRET}"))},
        {"url": server.serve("/signed", redirect(f"/gone?signature={SECRET}"))},
        {"url": server.serve("/scheme", redirect(f"file:///nowhere?{SECRET}"))},
        {"url": server.url + "/a", "headers": {"X-Key": f"{SECRET}\n{SECRET}"}},
        {"url": f"file:absent.bin?token={SECRET}"},
    ]
    for keys in failures:
        with pytest.raises(SetupError) as caught:
            store.obtain(sha256=SUM, **keys)
        assert SECRET not in "".join(traceback.format_exception(caught.value)) + store.output.getvalue()


def test_the_proxy_of_the_environment_is_used_unless_exempt(store, server, other_server, monkeypatch):
    monkeypatch.setenv("http_proxy", other_server.url)
    other_server.serve("/a.bin", b"a")
    store.obtain(url=f"{server.url}/a.bin", sha256=sha256(b"a"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    store.obtain(url=server.serve("/b.bin", b"b"), sha256=sha256(b"b"))
    assert [request.target for request in other_server.requests] == [f"{server.url}/a.bin"]
    assert [request.target for request in server.requests] == ["/b.bin"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_trusts_only_the_authorities_that_requests_is_given(store, tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    output = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *f"{request} {output}".split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with Server(tls) as server:
        url = server.serve("/a.tar.gz", ARCHIVE)
        assert "the certificate was refused" in store.error(url=url, sha256=SUM)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.pem"))
        assert "names a file that is not there" in store.error(url=url, sha256=SUM)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert.pem"))
        assert contents(store.obtain(url=url, sha256=SUM)) == FILES


def test_offline_uses_the_cache_and_otherwise_names_the_way_out(store, server):
    url = server.serve("/a.tar.gz", ARCHIVE)
    error = store.error(url=url, sha256=SUM, offline=True)
    assert "'thing'" in error
    assert "`harness fetch`" in error
    assert server.count() == 0
    assert store.obtain(url=url, sha256=SUM) == store.obtain(url=url, sha256=SUM, offline=True)


@pytest.mark.parametrize(
    "form", ["{uri}", "file://{path}", "file:my data/é#1.tar.gz", "{path}", "my data/é#1.tar.gz"]
)
def test_a_local_mirror_works_offline(store, server, form):
    path = store.write("my data/é#1.tar.gz", ARCHIVE)
    mirrors = [server.serve("/a.tar.gz", ARCHIVE), form.format(uri=path.as_uri(), path=path)]
    assert contents(store.obtain(url=mirrors, sha256=SUM, offline=True)) == FILES
    assert server.count() == 0


def test_a_percent_sign_in_a_real_folders_name_is_no_escape(store):
    folder = store.write("feature%2Fint8/my model.tar.gz", ARCHIVE).parent
    assert contents(store.obtain(url=f"file://{folder}/my%20model.tar.gz", sha256=SUM)) == FILES


def test_files_are_gathered_in_one_folder_and_only_a_changed_one_is_fetched_again(store, server):
    def download(path, body, **keys):
        return {"url": [server.serve(path, body)], "sha256": sha256(body), **keys}

    files = {
        "onnx/model.onnx": download("/1", b"model"),
        "kept.tar.gz": download("/2.tar.gz", ARCHIVE),
        "opened": download("/2.tar.gz", ARCHIVE, unpack=True),
    }
    expected = {"kept.tar.gz": ARCHIVE} | {f"opened/{name}": data for name, data in FILES.items()}
    assert contents(store.obtain(files=files)) == expected | {"onnx/model.onnx": b"model"}
    files["onnx/model.onnx"] = download("/3", b"newer")
    assert contents(store.obtain(files=files)) == expected | {"onnx/model.onnx": b"newer"}
    assert sorted(request.path for request in server.requests) == ["/1", "/2.tar.gz", "/3"]
    files["absent"] = {"url": [server.url + "/4"], "sha256": SUM}
    assert store.error(files=files).startswith("asset 'thing': absent: http://")


def test_headers_beside_files_go_only_to_the_first_files_origin(store, server, other_server):
    files = {
        "a": {"url": [server.serve("/a", b"a")], "sha256": sha256(b"a")},
        "b": {"url": [other_server.serve("/b", b"b")], "sha256": sha256(b"b")},
    }
    store.obtain(files=files, headers={"X-Key": SECRET})
    assert [it.requests[0].headers["X-Key"] for it in (server, other_server)] == [SECRET, None]


@pytest.mark.parametrize(
    "reply",
    [Reply(ARCHIVE, stall_after=HALF), Reply(status=503, headers={"Retry-After": 250})],
    ids=["in a silent socket", "between tries"],
)
def test_cancelling_stops_the_download_and_those_waiting_for_it(store, server, monkeypatch, reply):
    monkeypatch.setenv("HARNESS_STALL_TIMEOUT", "1000")
    url = server.serve("/a.tar.gz", reply)
    with ThreadPoolExecutor() as pool:
        errors = [pool.submit(store.error, url=url, sha256=SUM) for _ in range(2)]
        server.wait_for_request()
        store.cancel.set()
        assert all("stopped" in error.result(timeout=60) for error in errors)
    server.release()
    wait_until(lambda: not any(thread.name.startswith("harness") for thread in threading.enumerate()))


def test_a_setting_that_is_not_a_number_is_named(store, server, monkeypatch):
    monkeypatch.setenv("HARNESS_STALL_TIMEOUT", "soon")
    error = store.error(url=server.serve("/a.tar.gz", ARCHIVE), sha256=SUM)
    assert "HARNESS_STALL_TIMEOUT must be a number above zero, not 'soon'" in error


def test_a_drop_is_retried_when_the_server_announces_no_length(store, server):
    body = b"weights" * 100
    url = server.serve("/a.bin", Reply(body, drop_after=50, announce_length=False), body)
    assert store.obtain(url=url, sha256=sha256(body)).read_bytes() == body

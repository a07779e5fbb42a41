"""`hf://`, `s3://` and `gs://`, through the real libraries, against servers on loopback."""

import json
import os
import sys

import pytest
from support.archives import contents, noise, sha256, tar
from support.server import Reply

FILES = {"weights.bin": noise(700_000)}
ARCHIVE = tar(*FILES.items())
SUM = sha256(ARCHIVE)
COMMIT = "c0ffee" + "1" * 34
SECRET = "s3cr3t-t0ken"


@pytest.fixture(autouse=True)
def only_loopback(plain_environment, monkeypatch, tmp_path, server, other_server):
    """No real credentials are found, and a request for any other host would end at our own proxy."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GCE_", "HF_", "HUGGING_FACE_")):
            monkeypatch.delenv(name)
    absent = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG", "HF_HOME")
    settings = {
        **dict.fromkeys(absent, str(tmp_path / "absent")),
        **dict.fromkeys(("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "HF_ENDPOINT"), server.url),
        **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "HF_HUB_DISABLE_TELEMETRY"), "true"),
        **dict.fromkeys(("http_proxy", "https_proxy"), other_server.url),
        "no_proxy": "127.0.0.1",
        "HF_TOKEN": SECRET,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def bucket(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    s3 = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    s3.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*s3.get_host_and_port()))
    client = boto3.Session("dummy", SECRET, region_name="us-east-1").client("s3")
    client.create_bucket(Bucket="models")
    yield lambda key, **more: client.put_object(Bucket="models", Key=key, Body=ARCHIVE, **more)
    client.close()
    s3.stop()


def test_s3_is_read_with_the_usual_credentials_or_with_none(store, bucket, monkeypatch):
    bucket("public.tgz", ACL="public-read")
    bucket("v1/a b+%20#.tgz")
    private = {"url": "s3://models/v1/a b+%20#.tgz", "sha256": SUM}
    assert "no AWS credentials were found" in store.error(**private)
    assert contents(store.obtain(url="s3://models/public.tgz", sha256=SUM)) == FILES

    monkeypatch.setenv("AWS_PROFILE", "team")
    assert "profile (team) could not be found" in store.error(**private)
    profile = f"[team]\naws_access_key_id=dummy\naws_secret_access_key={SECRET}\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(store.write("credentials", profile.encode())))
    assert "this run is offline" in store.error(offline=True, **private)
    assert store.obtain(**private) == store.obtain(offline=True, **private)
    assert "s3://models/gone.tgz: HTTP 404 NoSuchKey" in store.error(url="s3://models/gone.tgz", sha256=SUM)
    assert "checksum does not match" in store.error(url=private["url"], sha256="a" * 64)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("s3://models/v1/a.tgz", "/models/v1/a.tgz"),
        ("gs://models/v1/a.tgz", "/download/storage/v1/b/models/o/v1%2Fa.tgz"),
        ("hf://team/net/v1/a.tgz", "/team/net/resolve/main/v1/a.tgz"),
        ("hf://datasets/team/set@refs/pr/2/a b.tgz", "/datasets/team/set/resolve/refs%2Fpr%2F2/a%20b.tgz"),
    ],
)
def test_a_busy_service_is_retried_and_a_drop_resumed(store, server, url, path):
    server.serve(path, Reply(status=503), Reply(ARCHIVE, drop_after=400_000), ARCHIVE)
    assert contents(store.obtain(url=url, sha256=SUM)) == FILES
    assert [bool(request.headers["Range"]) for request in server.requests] == [False, False, True]


def test_a_stall_in_s3_is_given_up(store, server, monkeypatch):
    monkeypatch.setenv("HARNESS_STALL_TIMEOUT", "0.1")
    server.serve("/models/a.tgz", Reply(ARCHIVE, stall_after=10))
    assert "HARNESS_STALL_TIMEOUT" in store.error(url="s3://models/a.tgz", sha256=SUM)


def test_googles_key_file_is_exchanged_for_a_token(store, server, monkeypatch):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    server.serve("/download/storage/v1/b/models/o/a.tgz", Reply(status=401), ARCHIVE)
    keys = {"url": "gs://models/a.tgz", "sha256": SUM}
    assert "gcloud auth application-default login" in store.error(**keys)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(store.root / "key.json"))
    assert "key.json was not found" in store.error(**keys)

    key = rsa.generate_private_key(65537, 2048)
    account = {
        "type": "service_account",
        "client_email": "tests@example.org",
        "project_id": "tests",
        "private_key": key.private_bytes(
            forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
        ).decode(),
        "token_uri": server.serve("/token", json.dumps({"access_token": SECRET}).encode()),
    }
    store.write("key.json", json.dumps(account).encode())
    assert contents(store.obtain(**keys)) == FILES
    assert server.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"


def test_pin_fixes_a_hub_revision_and_the_token_stays_with_the_hub(store, server, other_server, pin):
    to_cdn = Reply(
        status=302, headers={"Location": other_server.serve("/cdn", ARCHIVE), "X-Repo-Commit": COMMIT}
    )
    for revision in ("main", "v2", COMMIT):
        server.serve(f"/team/net/resolve/{revision}/a.tgz", to_cdn)
    matrix = """\
options: {{hub: hf://team/net}}
assets:
  plain: {{url: hf://team/net{0}/a.tgz{2}}}
  tagged: {{url: ["hf://team/net{1}/a.tgz", spare.tgz]{2}}}
  indirect: {{url: $hub/a.tgz{2}}}
"""
    file = store.write("matrix.yaml", matrix.format("", "@v2", "").encode())
    code, out = pin()
    assert (code, SECRET in out) == (0, False), out
    assert file.read_text() == matrix.format(f"@{COMMIT}", f"@{COMMIT}", f", sha256: {SUM}")
    fixed = f"hf://team/net@{COMMIT}/a.tgz"
    assert f"fix its commit yourself: {fixed}" in out
    assert contents(store.obtain(url=fixed, sha256=SUM, offline=True)) == FILES
    sent = [{request.headers["Authorization"] for request in it.requests} for it in (server, other_server)]
    assert sent == [{f"Bearer {SECRET}"}, {None}]


def test_without_the_library_the_extra_is_named_and_the_next_mirror_serves(store, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "pip install boto3" in store.error(url="s3://models/a.tgz", sha256=SUM)
    assert (
        contents(store.obtain(url=["s3://models/a.tgz", server.serve("/a.tgz", ARCHIVE)], sha256=SUM))
        == FILES
    )

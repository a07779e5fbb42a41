"""Fetching `hf://`, `s3://` and `gs://` URLs, with the credentials that each service's own library finds."""

import contextlib
import os
import re
from collections.abc import Iterator
from urllib.parse import quote

from pytest_model_matrix.display import redact
from pytest_model_matrix.store import web
from pytest_model_matrix.store.addresses import HubFile, bucket_and_key, scheme_of
from pytest_model_matrix.store.sources import origin_of
from pytest_model_matrix.store.streams import CONNECT_TIMEOUT, STALL_TIMEOUT, Opening, Transfer, TransferError

# botocore returns nothing until it has this much, and a drop loses what it holds.
_S3_CHUNK_BYTES = 1 << 18
_COMMIT = re.compile(r"[0-9a-f]{40}")
_READ_ONLY = "https://www.googleapis.com/auth/devstorage.read_only"


def read_cloud(url: str, offset: int) -> Transfer:
    return {"hf": _read_hub, "s3": _read_s3, "gs": _read_google}[scheme_of(url)](url, offset)


@contextlib.contextmanager
def _needs(library: str) -> Iterator[None]:
    """Only this mirror fails, as another may do without the library."""
    try:
        yield
    except ImportError:
        raise TransferError(f"it needs {library}: pip install {library}") from None


def _read_with_token(url: str, offset: int, headers: dict[str, str], way_in: str) -> Transfer:
    try:
        yield from web.read_remote(url, offset, headers, origin_of(url))
    except TransferError as error:
        if error.status not in (401, 403):
            raise
        advice = "the credentials do not give access to it" if headers else f"if it is private, {way_in}"
        raise TransferError(f"{error}; check the name; {advice}") from None


def _read_hub(url: str, offset: int) -> Transfer:
    address, headers = _hub_request(HubFile.parse(url))
    yield from _read_with_token(address, offset, headers, "set HF_TOKEN or run `hf auth login`")


def at_its_commit(url: str) -> str | None:
    """A hub's URL, with the commit in place of its branch or tag. None if the hub does not tell."""
    file = HubFile.parse(url)
    commit = file.revision or ""
    if not _COMMIT.fullmatch(commit):
        with contextlib.suppress(TransferError):  # The download that follows explains it.
            address, headers = _hub_request(file)
            commit = web.read_header(address, "X-Repo-Commit", headers)
    return file.at(commit) if _COMMIT.fullmatch(commit) else None


def _hub_request(file: HubFile) -> tuple[str, dict[str, str]]:
    with _needs("huggingface_hub"):
        from huggingface_hub import get_token, hf_hub_url

    try:
        address = hf_hub_url(
            file.repository,
            file.path,
            repo_type=file.kind,
            revision=file.revision,
            endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None,
        )
        token = get_token()
    except Exception as error:  # Its errors have no common base.
        raise TransferError(f"huggingface_hub: {error}") from None
    return address, {"Authorization": f"Bearer {token}"} if token else {}


def _read_google(url: str, offset: int) -> Transfer:
    with _needs("google-auth"):
        import google.auth
        from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
        from google.auth.transport.requests import Request

    emulator = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    headers: dict[str, str] = {}
    if key_file or not emulator:
        try:
            credentials, _ = google.auth.default(scopes=[_READ_ONLY])
            credentials.refresh(Request())  # type: ignore[no-untyped-call]
            headers["Authorization"] = f"Bearer {credentials.token}"
        except GoogleAuthError as error:
            if key_file or not isinstance(error, DefaultCredentialsError):
                message = f"Google's credentials cannot be used: {error.args[0]}"
                transient = error.retryable or isinstance(error, google.auth.exceptions.TransportError)
                raise TransferError(message, transient=transient) from None
    bucket, name = bucket_and_key(url)
    address = f"{emulator or 'https://storage.googleapis.com'}/download/storage/v1/b/{bucket}"
    way_in = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
    yield from _read_with_token(f"{address}/o/{quote(name, safe='')}?alt=media", offset, headers, way_in)


def _read_s3(url: str, offset: int) -> Transfer:
    with _needs("boto3"):
        import boto3
        from botocore import UNSIGNED, exceptions
        from botocore.config import Config

    bucket, key = bucket_and_key(url)
    timeouts = CONNECT_TIMEOUT.read(), STALL_TIMEOUT.read()
    anonymous = False
    try:
        session = boto3.Session()
        anonymous = session.get_credentials() is None
        config = Config(
            connect_timeout=timeouts[0],
            read_timeout=timeouts[1],
            retries={"total_max_attempts": 1},  # We retry, and resume.
            **({"signature_version": UNSIGNED} if anonymous else {}),
        )
        with contextlib.closing(session.client("s3", config=config)) as client:
            reply = client.get_object(
                Bucket=bucket, Key=key, **({"Range": f"bytes={offset}-"} if offset else {})
            )
            start = offset if "ContentRange" in reply else 0
            length = reply.get("ContentLength")
            yield Opening(start, length and start + length, reply.get("ContentEncoding") == "gzip")
            with contextlib.closing(reply["Body"]) as body:
                yield from body.iter_chunks(_S3_CHUNK_BYTES)
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if offset and status == 416:
            return (yield from _read_s3(url, 0))
        # Not the server's own message, which may quote the key or the signature.
        message = f"HTTP {status} {error.response.get('Error', {}).get('Code', '')}"
        if anonymous and status in (401, 403):
            message += "; no AWS credentials were found: set AWS_PROFILE or AWS_ACCESS_KEY_ID"
        raise TransferError(message, transient=status in web.TRANSIENT_STATUSES) from None
    except (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError) as error:
        raise web.explain(error, *timeouts) from None
    except (exceptions.BotoCoreError, ValueError) as error:
        broken = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
        transient = isinstance(error, broken) and not isinstance(error, exceptions.SSLError)
        raise TransferError(redact(str(error)), transient=transient) from None

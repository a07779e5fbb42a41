"""One HTTP request. The texts of the libraries' errors quote URLs and headers, so none is passed on."""

import contextlib
import http.client
import re
import ssl
import time
from collections.abc import Iterator, Mapping

import requests
import urllib3

from pytest_model_matrix.store.files import CHUNK_BYTES
from pytest_model_matrix.store.sources import Origin, origin_of
from pytest_model_matrix.store.streams import CONNECT_TIMEOUT, STALL_TIMEOUT, Opening, Transfer, TransferError

TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "pytest-model-matrix"}
_FAULTS = OSError, ValueError, urllib3.exceptions.HTTPError, http.client.HTTPException
_LONGEST_RETRY_AFTER = 300
_RATE_LIMIT_PAUSE = 5.0
_LEAST_UNIX_TIME = 1e9  # Some servers give the moment, and not the wait.
# Less than this within the stall timeout is a stall too, or a trickle could hold a run for ever.
_LEAST_PROGRESS_BYTES = 1024


class _OriginSession(requests.Session):
    """Sends the private headers to one origin only, and decides again at each redirect."""

    def __init__(self, private: Mapping[str, str], origin: Origin | None) -> None:
        super().__init__()
        self._private = private
        self._origin = origin

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared = super().prepare_request(request)
        self._add_private_headers(prepared)
        return prepared

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        for name in self._private:
            prepared_request.headers.pop(name, None)
        super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]
        self._add_private_headers(prepared_request)

    def _add_private_headers(self, request: requests.PreparedRequest) -> None:
        if self._origin is not None and origin_of(request.url or "") == self._origin:
            request.headers.update(self._private)


def read_remote(url: str, offset: int, private: Mapping[str, str], origin: Origin | None) -> Transfer:
    """Ask for the file from `offset` on. The server may send all of it instead."""
    timeouts = CONNECT_TIMEOUT.read(), STALL_TIMEOUT.read()
    try:
        with _OriginSession(private, origin) as session:
            wanted = {"Range": f"bytes={offset}-"} if offset else {}
            response = session.get(url, headers=_HEADERS | wanted, stream=True, timeout=timeouts)
            if offset and response.status_code in (206, 416) and not _resumes_at(response, offset):
                response.close()
                response = session.get(url, headers=_HEADERS, stream=True, timeout=timeouts)
            with response:
                yield _start(response, offset)
                yield from _body(response, stall_seconds=timeouts[1])
    except _FAULTS as error:
        raise explain(error, *timeouts) from None


def read_header(url: str, name: str, private: Mapping[str, str]) -> str:
    """The first value that a HEAD request meets on its way through the redirects, or nothing."""
    timeouts = CONNECT_TIMEOUT.read(), STALL_TIMEOUT.read()
    try:
        with _OriginSession(private, origin_of(url)) as session:
            response = session.head(url, headers=_HEADERS, allow_redirects=True, timeout=timeouts)
    except _FAULTS as error:
        raise explain(error, *timeouts) from None
    return next((it.headers[name] for it in (*response.history, response) if name in it.headers), "")


def _resumes_at(response: requests.Response, offset: int) -> bool:
    content_range = response.headers.get("Content-Range", "")
    return response.status_code == 206 and content_range.startswith(f"bytes {offset}-")


def _start(response: requests.Response, offset: int) -> Opening:
    if not _resumes_at(response, offset):
        if response.status_code != 200:
            raise _refusal(response)
        offset = 0
    length = response.raw.length_remaining
    encoded = response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
    if length is None:
        return Opening(offset, None, encoded, ends_unmarked=not response.raw.chunked)
    return Opening(offset, offset + length, encoded)


def _body(response: requests.Response, stall_seconds: float) -> Iterator[bytes]:
    waited, received = 0.0, 0
    while True:
        asked = time.monotonic()
        chunk = response.raw.read1(CHUNK_BYTES, decode_content=False)
        if not chunk:
            return
        waited += time.monotonic() - asked
        received += len(chunk)
        if received >= _LEAST_PROGRESS_BYTES:
            waited, received = 0.0, 0
        elif waited > stall_seconds:
            raise TimeoutError
        yield chunk


def _refusal(response: requests.Response) -> TransferError:
    status = response.status_code
    message = f"HTTP {status} {http.client.responses.get(status, '')}".rstrip()
    if response.history and (origin := origin_of(response.url)):
        message += f", after a redirect to {origin[1]}:{origin[2]}"
    if status not in TRANSIENT_STATUSES:
        return TransferError(message, status=status)
    wait = _wait_asked_for(response)
    if wait > _LONGEST_RETRY_AFTER:
        return TransferError(f"{message}, and the server asks for a wait of {wait:.0f} s")
    return TransferError(message, transient=True, retry_after=wait)


def _wait_asked_for(response: requests.Response) -> float:
    with contextlib.suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        if (wait := urllib3.Retry().get_retry_after(response.raw)) is not None:
            return wait
    if response.status_code != 429:
        return 0  # The headers below come with every reply, and tell only when a quota is renewed.
    # `"name";r=0;t=12` for each quota, or in an earlier draft of the standard, `remaining=0, reset=12`.
    quotas = response.headers.get("RateLimit", "")
    spent = [quota for quota in quotas.split(",") if re.search(r";\s*r=0\b", quota)]
    waits = re.findall(r"\b(?:t|reset)=(\d+)", ",".join(spent) or quotas)
    for header in ("RateLimit-Reset", "X-RateLimit-Reset"):
        waits = waits or re.findall(r"^\d+", response.headers.get(header, ""))
    wait = max(map(float, waits), default=_RATE_LIMIT_PAUSE)
    return wait - time.time() if wait > _LEAST_UNIX_TIME else wait


def explain(error: BaseException, connect_seconds: float, stall_seconds: float) -> TransferError:
    causes = list(_causes(error))
    by_proxy = " (at the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
    if isinstance(error, requests.ConnectTimeout):
        message = f"no connection in {connect_seconds:g} s ({CONNECT_TIMEOUT.variable})"
        return TransferError(message, timed_out=True)
    if isinstance(error, requests.TooManyRedirects):
        return TransferError("too many redirects")
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            way_out = "set REQUESTS_CA_BUNDLE to trust a private authority"
            return TransferError(f"the certificate was refused{by_proxy}: {cause.verify_message}; {way_out}")
        if isinstance(cause, TimeoutError):
            message = f"stalled for {stall_seconds:g} s{by_proxy} ({STALL_TIMEOUT.variable})"
            return TransferError(message, timed_out=True)
        if isinstance(cause, urllib3.exceptions.IncompleteRead | http.client.RemoteDisconnected):
            return TransferError(f"the connection closed early{by_proxy}", transient=True)
        if isinstance(cause, OSError) and isinstance(cause.errno, int) and cause.strerror:
            return TransferError(f"{cause.strerror}{by_proxy}", transient=True)
        if refused := re.match(r"Tunnel connection failed: (\d+)", str(cause)):
            transient = int(refused[1]) in TRANSIENT_STATUSES
            return TransferError(f"the proxy answered HTTP {refused[1]}", transient=transient)
    if type(error) is OSError and "certificate bundle" in str(error):
        return TransferError("REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE names a file that is not there")
    if isinstance(error, ValueError):
        return TransferError(f"the URL, a redirect or the proxy is not usable ({type(error).__name__})")
    return TransferError(f"the transfer failed{by_proxy} ({type(causes[-1]).__name__})", transient=True)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

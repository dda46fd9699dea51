"""S3 as an object store. It uses only the standard library, as an image need have nothing else."""

from __future__ import annotations

import hashlib
import hmac
import http.client
import io
import os
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from .object_store import Refused, copy

DEFAULT_REGION = "us-east-1"

_PART_BYTES = 16 << 20
_MAX_PARTS = 10_000
_ALGORITHM = "AWS4-HMAC-SHA256"
# The variables for each argument of `S3Store`. The first that is set counts.
_VARIABLES = {
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "key": ("AWS_ACCESS_KEY_ID",),
    "secret": ("AWS_SECRET_ACCESS_KEY",),
    "token": ("AWS_SESSION_TOKEN",),
}


def access_in(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the arguments of `S3Store` that the usual variables give."""
    access = {}
    for argument, variables in _VARIABLES.items():
        values = [environment[variable] for variable in variables if environment.get(variable)]
        if values:
            access[argument] = values[0]
    if "key" in access:  # a token belongs to its key, so that of another must not stay
        access.setdefault("token", "")
    return access


@dataclass
class S3Store:
    """The objects under a prefix of a bucket."""

    url: str  # s3://bucket/prefix
    key: str = field(repr=False)
    secret: str = field(repr=False)
    token: str = field(default="", repr=False)
    endpoint: str = ""
    region: str = DEFAULT_REGION
    timeout: float = 60

    def __post_init__(self) -> None:
        bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        prefix = prefix.strip("/")
        self._prefix = f"{prefix}/" if prefix else ""
        endpoint = self.endpoint.rstrip("/") or f"https://s3.{self.region}.amazonaws.com"
        self._bucket_url = f"{endpoint}/{bucket}"
        self._tls: ssl.SSLContext | None = None
        if endpoint.startswith("https:"):
            self._tls = ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE"))

    def sizes(self, prefix: str) -> dict[str, int]:
        found = {}
        query = {"list-type": "2", "prefix": self._prefix + prefix}
        while True:
            page = self._request_xml("GET", None, query)
            for item in page.iterfind("{*}Contents"):
                path = item.findtext("{*}Key", "").removeprefix(self._prefix)
                if not path.endswith("/"):
                    found[path] = int(item.findtext("{*}Size", "0"))
            if page.findtext("{*}IsTruncated") != "true":
                return found
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")

    def get(self, path: str, target: IO[bytes]) -> None:
        with self._request("GET", path) as response:
            copy(response, target, int(response.headers["Content-Length"]))

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        part_size = max(_PART_BYTES, size // _MAX_PARTS + 1)
        if size <= part_size:
            self._request("PUT", path, body=_read_exactly(source, size)).close()
        else:
            self._put_in_parts(path, source, size, part_size)

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            self._request("DELETE", path).close()

    def _put_in_parts(self, path: str, source: IO[bytes], size: int, part_size: int) -> None:
        """Store a file by a multipart upload, which is aborted if it fails."""
        started = self._request_xml("POST", path, {"uploads": ""})
        upload = {"uploadId": started.findtext("{*}UploadId", "")}
        try:
            parts = []
            for number, start in enumerate(range(0, size, part_size), 1):
                body = _read_exactly(source, min(part_size, size - start))
                query = {**upload, "partNumber": str(number)}
                with self._request("PUT", path, query, body) as response:
                    tag = escape(response.headers["ETag"])
                parts.append(f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>")
            listing = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>"
            self._request_xml("POST", path, upload, listing.encode())
        except OSError:
            self._request("DELETE", path, upload).close()
            raise

    def _request_xml(
        self, method: str, path: str | None, query: dict[str, str], body: bytes = b""
    ) -> ElementTree.Element:
        """Send a request, and return the XML of its answer."""
        try:
            with self._request(method, path, query, body) as response:
                document = ElementTree.fromstring(response.read())
        except (ElementTree.ParseError, http.client.HTTPException):
            raise ConnectionError("the answer is not S3's") from None
        if document.tag == "Error":  # a long request reports success before it has finished
            raise ConnectionError(document.findtext("Message"))
        return document

    def _request(
        self, method: str, path: str | None, query: dict[str, str] | None = None, body: bytes = b""
    ) -> Any:
        """Send a request about a file, or with no path about the bucket. Return the response."""
        url = self._url(path, query or {})
        headers = {
            "Content-Type": "application/octet-stream",
            **self._signed_headers(method, url, body),
        }
        data = body if method in ("PUT", "POST") else None
        request = urllib.request.Request(url, data, headers, method=method)
        try:
            return urllib.request.urlopen(request, timeout=self.timeout, context=self._tls)
        except urllib.error.HTTPError as error:
            raise _as_os_error(error) from None
        except (urllib.error.URLError, http.client.HTTPException) as error:
            raise ConnectionError(getattr(error, "reason", error)) from None

    def _url(self, path: str | None, query: dict[str, str]) -> str:
        """Return the address of a request, with its query in the order that is signed."""
        url = self._bucket_url
        if path is not None:
            url += quote(f"/{self._prefix}{path}", errors="replace")
        if query:
            pairs = [f"{name}={quote(value, safe='')}" for name, value in sorted(query.items())]
            url += "?" + "&".join(pairs)
        return url

    def _signed_headers(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """Return the headers that sign a request by AWS's Signature Version 4."""
        address = urlsplit(url)
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        body_digest = hashlib.sha256(body).hexdigest()
        headers = {"host": address.netloc, "x-amz-content-sha256": body_digest, "x-amz-date": now}
        if self.token:
            headers["x-amz-security-token"] = self.token

        header_names = ";".join(headers)
        header_lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        canonical_request = "\n".join(
            [method, address.path, address.query, header_lines, header_names, body_digest]
        )
        request_digest = hashlib.sha256(canonical_request.encode()).hexdigest()
        scope_parts = [now[:8], self.region, "s3", "aws4_request"]
        scope = "/".join(scope_parts)
        string_to_sign = "\n".join([_ALGORITHM, now, scope, request_digest])

        signing_key = f"AWS4{self.secret}".encode()
        for part in scope_parts:
            signing_key = hmac.digest(signing_key, part.encode(), "sha256")
        signature = hmac.digest(signing_key, string_to_sign.encode(), "sha256").hex()
        authorization = (
            f"{_ALGORITHM} Credential={self.key}/{scope}, "
            f"SignedHeaders={header_names}, Signature={signature}"
        )
        return {**headers, "Authorization": authorization}


def _read_exactly(source: IO[bytes], size: int) -> bytes:
    content = io.BytesIO()
    copy(source, content, size)
    return content.getvalue()


def _as_os_error(error: urllib.error.HTTPError) -> OSError:
    """Return S3's error as ours. It repeats only the code, as some messages quote the key."""
    try:
        code = ElementTree.fromstring(error.read()).findtext("Code")
    except (ElementTree.ParseError, http.client.HTTPException):
        code = error.reason
    message = f"{code} (HTTP {error.code})"
    is_transient = error.code >= 500 or error.code in (408, 429) or code == "RequestTimeout"
    if is_transient:
        return ConnectionError(message)
    if code == "NoSuchKey":
        return FileNotFoundError(message)
    return Refused(message)

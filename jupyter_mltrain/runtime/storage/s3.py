"""S3 as a depot. It is written on the standard library, as an image need have nothing else."""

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

_PART_BYTES, _MOST_PARTS = 16 << 20, 10_000
_VARIABLES = {
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "key": ("AWS_ACCESS_KEY_ID",),
    "secret": ("AWS_SECRET_ACCESS_KEY",),
    "token": ("AWS_SESSION_TOKEN",),
}


def access_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The arguments of `S3Depot` that the usual variables give."""
    found = {
        name: environment[variable]
        for name, variables in _VARIABLES.items()
        for variable in reversed(variables)
        if environment.get(variable)
    }
    return {"token": "", **found} if "key" in found else found  # a token belongs to its key


@dataclass
class S3Store:
    url: str  # s3://bucket/prefix
    key: str = field(repr=False)
    secret: str = field(repr=False)
    token: str = field(default="", repr=False)
    endpoint: str = ""
    region: str = "us-east-1"
    timeout: float = 60

    def __post_init__(self) -> None:
        bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        endpoint = self.endpoint.rstrip("/") or f"https://s3.{self.region}.amazonaws.com"
        self._bucket = f"{endpoint}/{bucket}"
        secure = endpoint.startswith("https:")
        self._tls = secure and ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE"))

    def sizes(self, prefix: str) -> dict[str, int]:
        found, query = {}, {"list-type": "2", "prefix": self._prefix + prefix}
        while True:
            page = self._xml("GET", None, query)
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
        part_size = max(_PART_BYTES, size // _MOST_PARTS + 1)
        if size <= part_size:
            self._request("PUT", path, body=_take(source, size)).close()
            return
        upload = {"uploadId": self._xml("POST", path, {"uploads": ""}).findtext("{*}UploadId", "")}
        try:
            parts = []
            for number, start in enumerate(range(0, size, part_size), 1):
                body = _take(source, min(part_size, size - start))
                with self._request(
                    "PUT", path, {**upload, "partNumber": str(number)}, body
                ) as sent:
                    tag = escape(sent.headers["ETag"])
                parts.append(f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>")
            listing = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>"
            self._xml("POST", path, upload, listing.encode())
        except OSError:
            self._request("DELETE", path, upload).close()
            raise

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            self._request("DELETE", path).close()

    def _xml(self, method: str, path: str | None, query: dict[str, str], body: bytes = b"") -> Any:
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
        key = "" if path is None else quote(f"/{self._prefix}{path}", errors="replace")
        pairs = sorted((query or {}).items())
        url = f"{self._bucket}{key}?" + "&".join(f"{k}={quote(v, safe='')}" for k, v in pairs)
        headers = {"Content-Type": "application/octet-stream", **self._signed(method, url, body)}
        data = body if method in ("PUT", "POST") else None
        request = urllib.request.Request(url.rstrip("?"), data, headers, method=method)
        try:
            return urllib.request.urlopen(request, timeout=self.timeout, context=self._tls or None)
        except urllib.error.HTTPError as error:
            raise _refusal(error) from None
        except (urllib.error.URLError, http.client.HTTPException) as error:
            raise ConnectionError(getattr(error, "reason", error)) from None

    def _signed(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """Headers by AWS's Signature Version 4."""
        parts, now = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        content = hashlib.sha256(body).hexdigest()
        headers = {"host": parts.netloc, "x-amz-content-sha256": content, "x-amz-date": now}
        if self.token:
            headers["x-amz-security-token"] = self.token
        names, lines = ";".join(headers), "".join(f"{k}:{v}\n" for k, v in headers.items())
        request = "\n".join([method, parts.path, parts.query, lines, names, content])
        scope = [now[:8], self.region, "s3", "aws4_request"]
        digest = hashlib.sha256(request.encode()).hexdigest()
        signature = f"AWS4{self.secret}".encode()
        for text in (*scope, f"AWS4-HMAC-SHA256\n{now}\n{'/'.join(scope)}\n{digest}"):
            signature = hmac.digest(signature, text.encode(), "sha256")
        credential = f"Credential={self.key}/{'/'.join(scope)}"
        proof = f"SignedHeaders={names}, Signature={signature.hex()}"
        return {**headers, "Authorization": f"AWS4-HMAC-SHA256 {credential}, {proof}"}


def _take(source: IO[bytes], size: int) -> bytes:
    content = io.BytesIO()
    copy(source, content, size)
    return content.getvalue()


def _refusal(error: urllib.error.HTTPError) -> OSError:
    """Only the code is repeated: some of S3's messages quote the key."""
    try:
        code = ElementTree.fromstring(error.read()).findtext("Code")
    except (ElementTree.ParseError, http.client.HTTPException):
        code = error.reason
    passes = error.code >= 500 or error.code in (408, 429) or code == "RequestTimeout"
    kind = ConnectionError if passes else FileNotFoundError if code == "NoSuchKey" else Refused
    return kind(f"{code} (HTTP {error.code})")

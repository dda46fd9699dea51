"""A real S3 server, and a gateway to it that shows requests and can refuse them as Amazon does."""

import contextlib
import http.client
import http.server
import io
import json
import secrets
import subprocess
import threading
from urllib.parse import urlsplit

import boto3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from jupyter_mltrain.runtime.storage.s3 import S3Store
from support.files import write
from support.waiting import until

# Without this, boto3 looks for credentials at the cloud's metadata address.
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}
USERS = ("user", "pods", "next")  # each has a key of that name, and all have one secret


@contextlib.contextmanager
def seaweed(address, folder):
    """It checks signatures. Gives the variables with which `user` reaches its bucket `training`."""
    secret = secrets.token_hex(16)
    identities = [
        {
            "name": name,
            "credentials": [{"accessKey": key_of(name), "secretKey": secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        for name in USERS
    ]
    config = write(folder / "s3.json", json.dumps({"identities": identities}))
    flags = [f"-dir={folder}", f"-ip={address}", f"-ip.bind={address}", f"-s3.config={config}"]
    flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=30"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(["weed", "server", "-s3", *flags], **quiet)
    variables = {
        "AWS_ENDPOINT_URL": f"http://{address}:8333",
        "AWS_ACCESS_KEY_ID": key_of("user"),
        "AWS_SECRET_ACCESS_KEY": secret,
    }
    try:
        bucket = store("s3://training", variables)

        def is_ready():
            with contextlib.suppress(OSError):
                for name in ("first", "second"):  # one makes the bucket, the next its volumes
                    bucket.put(name, io.BytesIO(bytes(1 << 20)), 1 << 20)
                return True
            return False

        until(is_ready)
        yield variables
    finally:
        server.kill()
        server.wait()


def key_of(user):
    return f"access-key-of-{user}"


def store(url, variables):
    session = boto3.Session(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
    return S3Store(url, session, variables["AWS_ENDPOINT_URL"])


class Gateway(http.server.ThreadingHTTPServer):
    """Passes requests on as they are, so the server still checks their signatures.

    The server knows no session tokens, so a request with one is signed again without it.
    """

    def __init__(self, variables):
        self.server = urlsplit(variables["AWS_ENDPOINT_URL"])
        self.secret = variables["AWS_SECRET_ACCESS_KEY"]
        super().__init__((self.server.hostname, 0), _Relay)
        self.url = f"http://{self.server.hostname}:{self.server_port}"
        self.requests = []  # each has a `command`, a `path`, `headers` and a `key`
        self.refusal = lambda request: None  # or a status, a code and headers
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        self.close_connection = True  # so that each request has an object of its own
        self.key = self.headers["Authorization"].partition("Credential=")[2].partition("/")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        if refusal := self.server.refusal(self):
            status, code, headers = refusal
            self._answer(status, headers, f"<Error><Code>{code}</Code></Error>".encode())
            return
        headers = dict(self.headers)
        if "X-Amz-Security-Token" in self.headers:
            request = AWSRequest(self.command, self.server.server.geturl() + self.path, data=body)
            S3SigV4Auth(Credentials(self.key, self.server.secret), "s3", "any").add_auth(request)
            headers = dict(request.headers)
        with contextlib.closing(http.client.HTTPConnection(self.server.server.netloc)) as server:
            server.request(self.command, self.path, body, headers)
            answer = server.getresponse()
            self._answer(answer.status, {"ETag": answer.getheader("ETag", "")}, answer.read())

    do_GET = do_PUT = do_POST = do_DELETE = do_HEAD = relay

    def _answer(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body), "Connection": "close"}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

"""Reaching the API server: through proxies, with plugins, and when it is old or busy."""

import base64
import contextlib
import json
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
import types
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3
from support.files import write

import jupyter_mltrain as mlt
from jupyter_mltrain.backends.kubernetes.client.connection import Cluster
from jupyter_mltrain.backends.kubernetes.client.kubeconfig import current_target


def ask(context=None):
    cluster = Cluster(current_target(context, None))
    assert cluster.request("GET", "/api")["versions"] == ["v1"]
    return cluster


def refusal():
    with pytest.raises(mlt.Error) as caught:
        mlt.tfjob("pass")
    return caught.value


def change_kubeconfig(namespace, **changes):
    config = json.loads(namespace.kubeconfig.read_text())
    namespace.kubeconfig.write_text(json.dumps(config | changes))


@contextlib.contextmanager
def serving(handle):
    """Call `handle` with each connection to the port that this gives."""

    def handler(connection, *_):
        with contextlib.suppress(OSError):
            handle(connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def pass_on(client, server_url):
    address = urlsplit(server_url)
    with socket.create_connection((address.hostname, address.port)) as server:
        while True:
            [source, *_] = select.select([client, server], [], [])[0]
            if not (data := source.recv(1 << 16)):
                return
            (server if source is client else client).sendall(data)


def test_a_job_comes_home_through_a_proxy_that_needs_a_password(namespace, monkeypatch):
    def tunnel(client):
        if base64.b64encode(b"ada:p@ss:word") not in client.recv(1 << 16):
            client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        pass_on(client, server)

    server = namespace.cluster["server"]
    # Only the proxy knows this name.
    named = {"server": "https://cluster.invalid", "tls-server-name": urlsplit(server).hostname}
    namespace.write_kubeconfig(**named)
    for name in ("https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(tunnel) as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ada:mistaken@127.0.0.1:{port}")
        error = refusal()
        assert ("407" in error.message, "HTTPS_PROXY" in error.hint) == (True, True)
        assert "mistaken" not in str(error)

        monkeypatch.setenv("HTTPS_PROXY", f"ada:p%40ss:word@127.0.0.1:{port}")
        assert mlt.tfjob("answer = 42").wait().outputs["answer"] == 42


@pytest.mark.parametrize("current", ["", None, "removed"])
def test_a_context_can_be_chosen_when_there_is_no_current_one(namespace, current):
    change_kubeconfig(namespace, **{"current-context": current})

    assert ask("test").namespace == namespace.name
    assert "It has: test" in refusal().hint


QUOTA_RACE = '{"reason": "Conflict", "message": "Operation cannot be fulfilled on resourcequotas"}'


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize(
    ("heading", "body", "pause"),
    [("429 Busy\r\nRetry-After: 2", "", 2), ("409 Conflict", QUOTA_RACE, 0.2)],
    ids=["too-many-requests", "quota-race"],
)
def test_a_busy_server_is_asked_again_when_it_says(namespace, heading, body, pause):
    response = f"HTTP/1.1 {heading}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    times = []

    def answer(client):
        times.append(time.monotonic())
        if len(times) > 1:
            pass_on(client, server)
            return
        with tls.wrap_socket(client, server_side=True) as secured:
            secured.recv(1 << 16)
            secured.sendall(response.encode())

    server = namespace.cluster["server"]
    tls = old_certificate()
    with serving(answer) as port:
        namespace.cluster = {"server": f"https://127.0.0.1:{port}"}
        namespace.write_kubeconfig(**{"insecure-skip-tls-verify": True})
        ask()

    assert times[1] - times[0] >= pause


def old_certificate():
    """Return a server's TLS with no key identifiers, as on older EKS. Its authority is ca.crt."""
    script = """
        new="openssl req -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -x509"
        none="-addext authorityKeyIdentifier=none -addext subjectKeyIdentifier=none"
        $new $none -subj /CN=ca -keyout ca.key -out ca.crt -addext basicConstraints=CA:true
        $new $none -subj /CN=api -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1
    """
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("api.crt", "api.key")
    return context


def test_an_old_certificate_is_taken_and_a_wrong_one_is_named(namespace, proxy, monkeypatch):
    tls = old_certificate()
    # This turns on the strict checks that urllib3 has from Python 3.13 on.
    newer = types.SimpleNamespace(**vars(sys) | {"version_info": (3, 13, 0)})
    monkeypatch.setattr(urllib3.util.ssl_, "sys", newer)

    def answer(client):
        with tls.wrap_socket(client, server_side=True) as secured:
            pass_on(secured, proxy.url)

    with serving(answer) as port:
        server = f"https://127.0.0.1:{port}"
        with pytest.raises(urllib3.exceptions.SSLError, match="Authority Key Identifier"):
            urllib3.PoolManager(ca_certs="ca.crt", retries=False).request("GET", server)
        authority = {"certificate-authority": str(Path("ca.crt").absolute())}
        namespace.write_kubeconfig(server=server, **authority)
        ask()

        old_certificate()  # of another authority
        error = refusal()
    assert ("certificate is not trusted" in error.message, "VPN" in error.hint) == (True, False)


def test_a_login_plugin_that_fails_is_named_with_what_it_said(namespace):
    def use_plugin(command, *arguments):
        version = "client.authentication.k8s.io/v1"
        plugin = {"apiVersion": version, "command": command, "args": list(arguments)}
        change_kubeconfig(namespace, users=[{"name": "user", "user": {"exec": plugin}}])
        return {"apiVersion": version, "kind": "ExecCredential"}

    use_plugin("absent-login-plugin")
    assert "`absent-login-plugin` failed: [Errno 2]" in refusal().message
    use_plugin("sh", "-c", "echo Unable to locate credentials >&2; exit 253")
    error = refusal()
    assert (error.code, "Unable to locate credentials" in error.message) == ("login-failed", True)

    credential = use_plugin("cat", str(Path("credential.json").absolute()))
    write("credential.json", json.dumps(credential | {"status": {"token": namespace.token}}))
    ask()

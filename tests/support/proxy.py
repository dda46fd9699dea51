"""A gateway to the real API server that can break connections, and that counts requests."""

import contextlib
import select
import socket
import ssl
import threading
from urllib.parse import urlsplit


class Proxy:
    """It speaks plain HTTP on loopback, so that it can read what passes."""

    def __init__(self, server):
        self._server = urlsplit(server)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._clients = set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.requests = []  # their first lines
        self.is_down = False
        self.on_request = lambda data: data  # may change one
        self.loses_answer = lambda line: False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for client in list(self._clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.is_down = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        address = (self._server.hostname, self._server.port or 443)
        self._clients.add(client)
        with (
            contextlib.suppress(OSError),
            client,
            trusting.wrap_socket(socket.create_connection(address)) as server,
        ):
            server.settimeout(0.05)  # TLS's own records make it readable too
            line = ""
            while not self.is_down:
                ready = [server] if server.pending() else select.select([client, server], [], [])[0]
                try:
                    data = ready[0].recv(1 << 16)
                except TimeoutError:
                    continue
                if ready[0] is client and data.startswith((b"GET /", b"POST /", b"DELETE /")):
                    data = self.on_request(data)
                    line = data.partition(b"\r\n")[0].decode()
                    self.requests.append(line)
                if not data or (ready[0] is server and self.loses_answer(line)):
                    break
                (server if ready[0] is client else client).sendall(data)
        self._clients.discard(client)

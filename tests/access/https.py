"""An HTTPS server on loopback with a password, for stand-ins of switch APIs."""

import base64
import datetime
import ipaddress
import json
import socket
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

USER, PASSWORD = "admin", "the-switch-password"


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        accepted = self.headers["Authorization"] == "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        self.server.logins.append(accepted)
        if not accepted:
            answer = 401, b"Unable to authenticate user"
        elif self.headers["Content-Type"] != "application/json-rpc":
            answer = 400, b"Bad content type"
        elif (answer := self.server.answer(self.path, request)) is None:
            return
        status, body = answer
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class ApiServer(ThreadingHTTPServer):
    """`answer(path, request)` gives a status and JSON or bytes, or None to hang up.

    It stops at TLS 1.2 by default, where a resumed session makes a request cost a third.
    """

    def __init__(self, folder, answer, newest_tls=ssl.TLSVersion.TLSv1_2):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.logins, self.resumed = answer, [], []
        self._newest_tls, self._is_stopping = newest_tls, False
        self._file = folder / f"api{self.server_port}.pem"
        self.renew_certificate()
        self._serving = threading.Thread(target=self._serve, daemon=True)
        self._serving.start()

    def _serve(self):
        while not self._is_stopping:
            self.handle_request()

    def shutdown(self):
        """At once, where `serve_forever` would notice only at its next poll."""
        if not self._is_stopping:
            self._is_stopping = True
            self.socket.shutdown(socket.SHUT_RDWR)
            self._serving.join()

    def renew_certificate(self):
        """The new one is its own authority."""
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
        name, day = x509.Name.from_rfc4514_string(f"CN=switch{self.server_port}"), datetime.timedelta(days=1)
        self.certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
            .sign(key, hashes.SHA256())
            .public_bytes(pem := serialization.Encoding.PEM)
        )
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self._file.write_bytes(self.certificate + private)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.maximum_version = self._newest_tls
        self._tls.load_cert_chain(self._file)

    def get_request(self):
        connection, address = super().get_request()
        stream = self._tls.wrap_socket(connection, server_side=True)
        self.resumed.append(stream.session_reused)
        return stream, address

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # A client that only looks at the certificate hangs up.
            super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

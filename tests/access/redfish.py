"""A BMC with just enough Redfish to log in and to be asked for its facts."""

import datetime
import ipaddress
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PASSWORD = "the-bmc-password"
SESSIONS = "/redfish/v1/SessionService/Sessions"
SYSTEM = "/redfish/v1/Systems/1"


def _resources():
    return {
        "/redfish/v1": {
            "Id": "root",
            "Name": "root",
            "Systems": {"@odata.id": "/redfish/v1/Systems"},
            "Links": {"Sessions": {"@odata.id": SESSIONS}},
        },
        "/redfish/v1/Systems": {"Members": [{"@odata.id": SYSTEM}]},
        SYSTEM: {"@odata.id": SYSTEM, "Model": "Mock 1", "PowerState": "Off"},
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.rstrip("/")
        if path != "/redfish/v1" and self.headers["X-Auth-Token"] not in self.server.sessions:
            return self._answer(401)
        return self._answer(200, self.server.resources[path]) if path in self.server.resources else self._answer(404)

    def do_POST(self):
        if json.loads(self.rfile.read(int(self.headers["Content-Length"])))["Password"] != PASSWORD:
            return self._answer(401)
        self.server.sessions.add(token := f"token{len(self.server.requests)}")
        return self._answer(201, headers={"X-Auth-Token": token, "Location": f"{SESSIONS}/{token}"})

    def do_DELETE(self):
        self.server.sessions.discard(self.path.rpartition("/")[2])
        self._answer(200)

    def log_message(self, *_):
        pass

    def _answer(self, status, body=None, headers=None):
        self.server.requests.append(self.command)
        data = json.dumps(body or {}).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


class MockBmc(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.resources, self.sessions, self.requests = _resources(), set(), []
        self._file = folder / f"bmc{self.server_port}.pem"
        self.renew_certificate()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def renew_certificate(self, address="127.0.0.1"):
        """Returns the new certificate, which is its own authority."""
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
        name, day = x509.Name.from_rfc4514_string("CN=bmc"), datetime.timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
            .sign(key, hashes.SHA256())
            .public_bytes(pem := serialization.Encoding.PEM)
        )
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self._file.write_bytes(certificate + private)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self._file)
        return certificate

    def get_request(self):
        connection, address = super().get_request()
        return self._tls.wrap_socket(connection, server_side=True), address

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

"""A mutating admission webhook on loopback, which the real API server calls."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.hosts import wait_until

LABEL = "webhook"
"""It sees the objects that have this label."""


class Webhook:
    def __init__(self):
        self._patches = {}

    def patch(self, name, *operations, in_dry_runs=False):
        """From now on, applies this JSON patch to each update of the objects of that name."""
        self._patches[name] = operations, in_dry_runs

    def answer(self, request):
        operations, in_dry_runs = self._patches.get(request["name"], ((), False))
        response = {"uid": request["uid"], "allowed": True}
        if operations and (in_dry_runs or not request["dryRun"]):
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(operations).encode()).decode()}
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def label(name, value):
    return {"op": "add", "path": f"/metadata/labels/{name}", "value": value}


@contextlib.contextmanager
def serve_webhook(kubernetes):
    webhook, pki = Webhook(), kubernetes.kubeconfig.with_name("pki")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(webhook.answer(review["request"])).encode())

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "apiserver.crt", pki / "apiserver.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            _register(kubernetes, webhook, server.server_port, (pki / "ca.crt").read_bytes())
            yield webhook
        finally:
            kubernetes.kubectl("delete", "--ignore-not-found", f"mutatingwebhookconfiguration/{LABEL}")
            server.shutdown()


def _register(kubernetes, webhook, port, authority):
    hook = {
        "name": "tests.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": base64.b64encode(authority).decode()},
        "rules": [{"operations": ["UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}],
        "objectSelector": {"matchExpressions": [{"key": LABEL, "operator": "Exists"}]},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    kubernetes.create(head | {"metadata": {"name": LABEL}, "webhooks": [hook]})
    webhook.patch("default", label("reached", "yes"), in_dry_runs=True)
    marked = json.dumps({"metadata": {"labels": {LABEL: "yes"}}})
    trial = ("patch", "serviceaccount/default", "-p", marked, "--dry-run=server", "-o=json")
    wait_until(lambda: "reached" in kubernetes.kubectl(*trial), "the API server calls the webhook")

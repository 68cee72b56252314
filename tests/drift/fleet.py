"""Nodes that share one sshd and have a folder each, with `serve` and a receiver of notifications beside them."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client.parser import text_string_to_metric_families

from tests.hosts import PORT, Site, wait_until

CONTENT = "the declared content"


class Fleet(Site):
    def __init__(self, network, host, folder):
        super().__init__(network, folder)
        self.host = host

    def declare(self, size=3, content=CONTENT, ssh="", more_nodes="", **files):
        login = f"user: root, port: {PORT}, key: keys/id_ed25519, known_hosts: keys/known_hosts, {ssh}"
        nodes = f"  n[1-{size}]: {{address: '127.0.1.[1-{size}]', rack: r1}}\n{more_nodes}"
        self.put("keys/known_hosts", self.host.known_as("127.*"))
        day2 = {
            f"n{number}": {"files": {self.path(number): {"content": content, "mode": "0644"}}}
            for number in range(1, size + 1)
        }
        return self.write(site=f"name: pod1\nssh: {{{login}}}\nnodes:\n{nodes}", day2=json.dumps(day2), **files)

    def in_sync(self, size=3, **files):
        """Puts the nodes in sync and records a baseline, which then needs no Ansible run."""
        self.host.sh("rm -rf /srv/n*")
        self.edit(*range(1, size + 1), content=CONTENT)
        self.declare(size, **files).run("apply", "--yes", code=0)
        return self

    def path(self, number):
        return f"/srv/n{number}/file"

    def edit(self, *numbers, content="a hand edit"):
        for number in numbers:
            self.host.sh(f"mkdir -p /srv/n{number}; cat > /srv/new; mv /srv/new {self.path(number)}", content.encode())

    @contextlib.contextmanager
    def serving(self, *options):
        with serving(self, *options, inside=self.network.inside) as server:
            yield server


@contextlib.contextmanager
def serving(site, *options, inside=lambda call: call()):
    log = site.root / "serve.log"
    argv = site.argv("serve", "--listen", "127.0.0.1:0", *options)
    with (
        log.open("w") as stream,
        subprocess.Popen(argv, env=os.environ | site.environment, stdout=stream, stderr=stream) as process,
    ):
        try:
            found = wait_until(lambda: re.search(r":(\d+)/\n", log.read_text()) or process.poll(), "it listens")
            assert process.poll() is None, log.read_text()
            yield Server(inside, int(found[1]), log)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
            print(log.read_text())
    assert "internal error" not in log.read_text()
    assert "Traceback" not in log.read_text()


class Server:
    def __init__(self, inside, port, log):
        self._inside, self.port, self.log = inside, port, log

    def ask(self, path, method="GET", **headers):
        def ask():
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
                connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
                response = connection.getresponse()
                return response.status, response.read().decode(), response.headers

        return self._inside(ask)

    def overview(self):
        return json.loads(self.ask("/overview.json")[1])

    def metric(self, name, **labels):
        return metric(self.ask("/metrics")[1], name, **labels)

    def scans(self, more=2, stage="day2"):
        """Waits for more scans. Of two more, one has begun after this call."""
        wanted = self.metric("scans_total", stage=stage) + more
        wait_until(lambda: self.metric("scans_total", stage=stage) >= wanted, "it has scanned")


def metric(text, name, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    values = [
        sample.value
        for sample in samples
        if sample.name == f"lifecycle_{name}" and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


class Inbox(ThreadingHTTPServer):
    """Answers with `status`, and keeps what it has accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.status, self.refused, self.received = 200, 0, []
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def events(self):
        return [(change["event"], change["targets"]) for body in self.bodies("/hook") for change in body["changes"]]

    def bodies(self, path):
        return [body for received_path, body, _ in self.received if received_path == path]


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        if status == 200:
            self.server.received.append((self.path, body, self.headers))
        else:
            self.server.refused += 1
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass

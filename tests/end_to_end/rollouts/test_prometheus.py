"""Gates against a real Prometheus, which scrapes the in-memory cluster over loopback."""

import http.server
import json
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import requests

from tests.engine.fakes import Cluster, Node
from tests.hosts import wait_until

pytestmark = pytest.mark.prometheus


class Exporter(http.server.BaseHTTPRequestHandler):
    cluster = None

    def do_GET(self):
        nodes = self.cluster.nodes if self.cluster else {}
        speeds = {name: node.config.get("speed", "gone") for name, node in nodes.items()}
        body = "".join(
            f'speed{{instance="{name}.example:9400"}} {each}\n' for name, each in speeds.items() if each != "gone"
        )
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def speeds(url):
    try:
        return [each["value"][1] for each in requests.get(f"{url}/api/v1/query?query=speed").json()["data"]["result"]]
    except (OSError, ValueError):
        return None


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Exporter) as exporter:
        threading.Thread(target=exporter.serve_forever, args=(0.01,), daemon=True).start()
        job = {"job_name": "gpu", "honor_labels": True, "scrape_interval": "200ms"}
        job["static_configs"] = [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        program = shutil.which("prometheus") or Path(sys.executable).with_name("prometheus")
        argv = [
            program,
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        with subprocess.Popen(argv, cwd=folder, stderr=subprocess.DEVNULL) as prometheus:
            yield f"http://127.0.0.1:{port}"
            prometheus.kill()
        exporter.shutdown()


@pytest.fixture
def roll_out(tmp_path, url, monkeypatch):
    cluster = Cluster(tmp_path)
    cluster.declare(config={"all": {"speed": "100"}})
    cluster.apply()
    monkeypatch.setattr(Exporter, "cluster", cluster)
    wait_until(lambda: speeds(url) == ["100"] * 4, "Prometheus has scraped the nodes")

    def wait_for_a_scrape(stage, action, targets):
        if action == "confirm":
            now = sorted(each for each in cluster.values("speed") if each != "gone")
            wait_until(lambda: sorted(speeds(url)) == now, "Prometheus has scraped the change")

    def apply(new, timeout=30, **query):
        cluster.on_call = wait_for_a_scrape
        gate = {"name": "g", "prometheus": {"url": url, "query": "speed", **query}, "soak": 0.01, "timeout": timeout}
        cluster.declare(config={"all": {"speed": "100"}, **{nodes: {"speed": each} for nodes, each in new.items()}})
        cluster.declare(rollout={"gates": [gate]})
        failure = cluster.apply().failure
        assert not failure or cluster.values("speed") == ["100"] * 4
        return failure and failure.removeprefix("gate g (in service)")

    return apply


@pytest.mark.parametrize(
    ("new", "query", "failure"),
    [
        ({"n[1-4]": "95"}, {"min": 90, "max": 95}, None),
        ({"n[1-3]": "95", "n4": "80"}, {"min": 90}, " on n4: 80 is below 90, the limit"),
        ({"n[1-4]": "95"}, {"min_vs_unchanged": "90%"}, None),
        (
            {"n[1-4]": "130"},
            {"max_vs_unchanged": "120%"},
            " on n1: 130 is above 120, the limit from 100 on unchanged nodes",
        ),
        (
            {"n1": "99", "n[2-4]": "80"},
            {"min_vs_unchanged": "90%"},
            " on n[2-4]: 80 is below 90, the limit from 100 on the nodes before the run",
        ),
        ({"n1": "0"}, {"query": "sum(speed)", "min": 350}, ": 300 is below 350, the limit"),
        ({"n1": "0"}, {"query": "scalar(sum(speed))", "min": 300}, None),
        ({"n1": "gone"}, {"min": 0}, " on n1: the query gave no data for it (by the label `instance`)"),
        ({"n1": "NaN"}, {"min": 0}, " on n1: the value is NaN"),
        ({"n1": "1"}, {"query": "sped", "max": 5}, ": the query gave no data"),
        ({"n1": "1"}, {"label": "node", "min": 0}, " on n1: the query gave no data for it (by the label `node`)"),
        (
            {"n1": "1"},
            {"query": "speed[1m]", "min": 0},
            ": the query gives a matrix; wrap it in a function such as max_over_time",
        ),
    ],
)
def test_a_gate_passes_only_on_data_within_its_limits(roll_out, new, query, failure):
    assert roll_out(new, **query) == failure


def test_a_query_that_cannot_be_answered_fails_the_gate(roll_out, url):
    assert "Prometheus refused the query" in roll_out({"n1": "1"}, query="speed{", min=0)
    assert "HTTP 404" in roll_out({"n1": "1"}, url=f"{url}/elsewhere", min=0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "did not answer within 0.2 s" in roll_out({"n1": "1"}, timeout=0.2, url=address, min=0)
    assert "Connection refused" in roll_out({"n1": "1"}, url=address, min=0)


def test_a_wave_without_nodes_compares_all_nodes_with_how_they_were_before_the_run(roll_out, url):
    cluster = Exporter.cluster

    def slow_down():
        cluster.nodes["n2"].config["speed"] = "50"
        wait_until(lambda: "50" in speeds(url), "Prometheus has scraped the change")

    cluster.declare(site={"name": "x", "nodes": dict.fromkeys(cluster.nodes), "switches": {"spine": {"role": "spine"}}})
    cluster.nodes["spine"] = Node()
    gate = {"name": "g", "prometheus": {"url": url, "query": "speed", "min_vs_unchanged": "90%"}, "soak": 0}
    cluster.declare(wiring={"spine": {"ecn": "new"}}, rollout={"gates": [gate]})
    cluster.when("confirm", "spine", slow_down)
    assert "on n2: 50 is below 90, the limit from 100 on the nodes before the run" in cluster.apply().failure

import asyncio
import base64
import json
from types import SimpleNamespace

import pytest

from lifecycle.errors import TargetError
from lifecycle.kinds.files.resource import file_resource
from lifecycle.node.files.read import read_files
from lifecycle.owners import file_contents
from lifecycle.owners.probing import NodeProbe

LARGE = bytes(range(256)) * 1024


class Nodes:
    """Runs the real probe for files. Each node's file is in one local folder, under the node's name."""

    def __init__(self, folder, contents):
        self.folder, self.names = folder, list(contents)
        for name, content in contents.items():
            (folder / name).write_bytes(content)
        self.sent, self.asked = [], set()
        self.on_fetch = lambda node, reading: None
        self.between = lambda: None
        self.probe = NodeProbe(SimpleNamespace(connections=SimpleNamespace(ssh=self)))

    def each(self, nodes, work):
        self.sent.append([])
        results = {}
        for node in nodes:
            try:
                results[node] = asyncio.run(work(node))
            except TargetError as error:
                results[node] = error
        self.between()
        return results

    async def answer_of(self, node, program, request, timeout):
        files = json.loads(json.dumps(read_files(request["kinds"]["files"][1], True)))
        (reading,) = files.values()
        if node in self.asked:
            self.on_fetch(node, reading)
        self.asked.add(node)
        self.sent[-1] += [node] * ("data" in reading)
        return {"kinds": {"files": files}, "systemd": True, "python": [3, 11]}

    def saved(self, content=b"new"):
        """Returns each node's saved content, or its error."""
        self.sent, self.asked = [], set()
        paths = {name: str(self.folder / name) for name in self.names}
        work = {name: {("files", path): file_resource(path, content, mode="0644")} for name, path in paths.items()}
        return {
            name: taken.error or taken.resources["files", paths[name]].payload.get("content")
            for name, taken in self.probe.snapshot(work).items()
        }

    @property
    def senders(self):
        return [nodes for nodes in self.sent if nodes]


@pytest.fixture(autouse=True)
def no_site(monkeypatch):
    monkeypatch.setattr("lifecycle.owners.probing.with_managed", lambda env, work: work)
    monkeypatch.setattr("lifecycle.owners.probing.would_lose_gpu_driver", lambda *_: {})


@pytest.fixture
def three(tmp_path):
    return Nodes(tmp_path, dict.fromkeys(("n1", "n2", "n3"), LARGE))


def encoded(content):
    return base64.b64encode(content).decode()


def test_each_content_is_fetched_and_held_once(tmp_path):
    contents = {"n1": LARGE, "n2": LARGE, "n3": LARGE + b"!", "n4": b"small", "n5": b"small", "n6": b""}
    nodes = Nodes(tmp_path, contents)
    saved = nodes.saved()
    assert saved == {name: encoded(content) for name, content in contents.items()}
    assert len(set(map(id, saved.values()))) == 4
    assert nodes.senders == [["n4", "n5", "n6"], ["n1", "n3"]]
    (tmp_path / "n2").write_bytes(LARGE + b"?")
    assert nodes.saved() == saved | {"n2": encoded(LARGE + b"?")}
    assert nodes.senders == [["n4", "n5", "n6"], ["n2"]]


def test_content_that_is_declared_or_not_managed_is_not_fetched(three):
    assert set(three.saved(None).values()) == {None}
    assert three.senders == []
    assert set(three.saved(LARGE).values()) == {encoded(LARGE)}
    assert three.senders == []


def test_only_so_many_bytes_are_fetched_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(file_contents, "_AT_ONCE", 2 * len(LARGE) + 10)
    nodes = Nodes(tmp_path, {f"n{number}": LARGE + b"%d" % number for number in range(5)})
    assert nodes.saved()["n4"] == encoded(LARGE + b"4")
    assert nodes.senders == [["n0", "n1"], ["n2", "n3"], ["n4"]]


@pytest.mark.parametrize("edit", [LARGE[::-1], LARGE + b"!", b""], ids=["same size", "longer", "emptied"])
def test_a_file_that_changes_meanwhile_fails_its_own_node_only(three, tmp_path, edit):
    three.between = lambda: (tmp_path / "n1").write_bytes(edit)
    changed = f"files {tmp_path}/n1: it changed while it was read"
    assert three.saved() == {"n1": changed, "n2": encoded(LARGE), "n3": encoded(LARGE)}


def test_content_that_does_not_match_its_digest_is_saved_for_nobody(three):
    three.on_fetch = lambda node, reading: reading.update(data=encoded(b"garbled"))
    assert all("changed while it was read" in error for error in three.saved().values())


def test_another_node_is_asked_if_the_first_is_lost(three):
    def lose(node, reading):
        if node == "n1":
            raise TargetError("connection lost")

    three.on_fetch = lose
    assert three.saved() == {"n1": "connection lost", "n2": encoded(LARGE), "n3": encoded(LARGE)}

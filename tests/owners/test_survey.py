"""Several readings of a node in one request, over a transport that calls the probe here."""

import asyncio
from types import SimpleNamespace

import pytest

from lifecycle.access.errors import ProcessTimeoutError
from lifecycle.errors import TargetError
from lifecycle.kinds.files.resource import file_resource
from lifecycle.node.runtime import function_named
from lifecycle.owners.probing import NodeProbe


class Here:
    def __init__(self, error=None):
        self.error, self.requests = error, 0

    async def answer_of(self, _, program, request, __):
        self.requests += 1
        if self.error and request["read"]:
            raise self.error
        return function_named(program.function)(request)

    def each(self, targets, work):
        def result(target):
            try:
                return asyncio.run(work(target))
            except TargetError as error:
                return error

        return {target: result(target) for target in targets}


def survey(transport, path):
    env = SimpleNamespace(connections=SimpleNamespace(ssh=transport), site=SimpleNamespace(nodes={}))
    address = ("files", str(path))
    works = [{"n1": {address: file_resource(str(path), b"x", **settings)}} for settings in ({}, {"mode": "0644"})]
    return NodeProbe(env).survey(works, ["n1"])


def test_one_request_reads_a_file_in_the_terms_of_each_work_and_lists_the_packages(tmp_path):
    (path := tmp_path / "file").touch(0o600)
    observations, listings = survey(transport := Here(), path)
    assert [seen["n1"].state["files", str(path)].get("mode") for seen in observations] == [None, "0600"]
    # The second is for a list with a new digest, which then serves every node that has it.
    assert (("packages", "bash") in listings["n1"].state, transport.requests) == (True, 2)


def test_nodes_with_the_same_packages_cost_one_request_each(tmp_path):
    env = SimpleNamespace(connections=SimpleNamespace(ssh=(transport := Here())), site=SimpleNamespace(nodes={}))
    listings = NodeProbe(env).list_all(["n1", "n2", "n3"])
    assert ([("packages", "bash") in listing.state for listing in listings.values()], transport.requests) == (
        [True] * 3,
        4,
    )


@pytest.mark.parametrize(("error", "is_listed"), [(ProcessTimeoutError("why"), True), (TargetError("why"), False)])
def test_an_error_fails_every_reading_but_a_file_that_hangs_does_not_cost_the_listing(tmp_path, error, is_listed):
    observations, listings = survey(Here(error), tmp_path / "file")
    assert [seen["n1"].error for seen in observations] == ["why", "why"]
    assert listings["n1"].error == (None if is_listed else "why")

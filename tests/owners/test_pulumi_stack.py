"""The scheduling stage's stack and provider, with the real Pulumi."""

import json
import logging
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import grpc
import pytest
from pulumi.runtime import proto
from pulumi.runtime.proto import provider_pb2_grpc

from lifecycle.errors import LifecycleError
from lifecycle.owners import pulumi_provider
from lifecycle.owners.pulumi import install_pulumi
from lifecycle.owners.pulumi_provider import serving
from lifecycle.owners.pulumi_stack import Digests, JournalProvider
from lifecycle.schedulers.backends import RESOURCE_TYPES
from lifecycle.schedulers.kubernetes.scheduling.properties import Object
from lifecycle.schedulers.slurm.scheduling.properties import Account, Partition, Qos, Reservation
from tests.owners.stacks import RELEASED, StackSite

LINE = (
    "PartitionName=vision Nodes=gpu1 Default=NO State=UP MaxTime=1-00:00:00 DefaultTime=1-00:00:00 MaxNodes=UNLIMITED "
    "PriorityTier=1 AllowGroups=ALL AllowAccounts=vision"
)
PARTITION = {
    "name": "vision",
    "nodes": "gpu1",
    "default": False,
    "state": "UP",
    "max_time": "1-00:00:00",
    "default_time": "1-00:00:00",
    "max_nodes": "UNLIMITED",
    "priority_tier": 1,
    "allow_groups": ["ALL"],
    "allow_accounts": ["vision"],
    "saved_lines": {"head": LINE},
}
SPECS = {
    row["id"]: json.loads(row["outputs"]["spec"])
    for row in json.loads(RELEASED.read_text())["checkpoint"]["latest"]["resources"][2:]
}
CARRIED_OVER = {
    "qos vision": (
        "lifecycle:slurm:Qos",
        {"name": "vision", "gpus": 8, "priority": 0, "deny_on_limit": False, "over_partition_qos": True},
    ),
    "accounts vision": ("lifecycle:slurm:Account", {"name": "vision", "qos": ["vision"], "default_qos": "vision"}),
    "members vision/ann": ("lifecycle:slurm:Member", {"account": "vision", "user": "ann"}),
    "partitions vision": ("lifecycle:slurm:Partition", PARTITION),
    "reservations vision": (
        "lifecycle:slurm:Reservation",
        {"name": "vision", "partition": "vision", "accounts": ["vision"], "magnetic": True},
    ),
    # This site's state has no manifest for it. tests/schedulers/kubernetes/test_released.py has one that does.
    "objects ConfigMap/default/settings": (
        "lifecycle:kubernetes:Object",
        {"path": "ConfigMap/default/settings", "other_fields": {"kind": "ConfigMap", "data.level": "high"}},
    ),
    "node_labels gpu2": ("lifecycle:kubernetes:NodeLabels", {"node": "gpu2", "labels": {"lifecycle/rack": "r1"}}),
    "node_taints gpu2/nvidia.com/gpu": (
        "lifecycle:kubernetes:NodeTaint",
        {"node": "gpu2", "taint": "nvidia.com/gpu", "effect": "NoSchedule"},
    ),
}
LONGER = PARTITION | {"max_time": "2-00:00:00"}


@pytest.fixture
def site(tmp_path):
    return StackSite(tmp_path).create()


def longer_limit(site):
    return site.change(Partition(**LONGER), Partition(**PARTITION))


def assert_carried_over(site):
    resources = site.resources()
    assert resources.keys() == SPECS.keys()
    assert resources.pop("objects Secret/default/login")[0] == "lifecycle:kubernetes:Object"
    assert resources == CARRIED_OVER | {"partitions vision": ("lifecycle:slurm:Partition", LONGER)}
    assert site.written == [("partitions vision", Partition(**LONGER))]


def test_the_log_does_not_take_a_new_stack_for_a_failure(site, caplog):
    caplog.set_level(logging.INFO, "lifecycle")
    site.pulumi("preview", longer_limit(site))
    assert "pulumi stack export -> no such stack yet" in caplog.text
    assert "-> failed" not in caplog.text


def test_a_released_stack_is_previewed_by_property_and_carries_over_with_nothing_else_written(site, caplog):
    caplog.set_level(logging.DEBUG, "lifecycle")
    site.with_released_stack()
    assert site.pulumi("preview", longer_limit(site)) == ["1 by update"]
    assert '~ max_time: "1-00:00:00" => "2-00:00:00"' in caplog.text
    assert (site.stack_file(), site.written) == (RELEASED.read_bytes(), [])

    assert site.pulumi("up", longer_limit(site)) == ["partitions vision"]
    assert_carried_over(site)
    assert "pulumi: update partitions vision -> done (" in caplog.text
    assert "localhost: pulumi up -> done (" in caplog.text


KILLED_AFTER_WRITES = """
import os, signal, sys
from dataclasses import replace
from pathlib import Path
from tests.owners.test_pulumi_stack import Qos, StackSite

site = StackSite(Path(sys.argv[1]))
last = replace(site.change(Qos(name="c"), None), write=lambda _: os.kill(os.getpid(), signal.SIGKILL))
site.pulumi("up", site.change(Qos(name="a", gpus=1), Qos(name="a")), site.change(Qos(name="b"), None), last)
"""


@pytest.mark.soak
def test_what_a_killed_update_has_written_is_rolled_back_although_the_stack_never_saw_it(site):
    site.pulumi("up", site.change(Qos(name="a"), None))
    before = site.resources()
    argv = [sys.executable, "-c", KILLED_AFTER_WRITES, str(site.root)]
    assert subprocess.run(argv, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    undoing = site.change(Qos(name="a"), Qos(name="a", gpus=1)), site.change(None, Qos(name="b"))
    assert site.pulumi("up", *undoing) == ["qos a", "qos b"]
    assert site.resources() == before


KILLED_UPDATE = """
import itertools, os, signal, sys
from pathlib import Path
from lifecycle.owners.pulumi_stack import JournalProvider
from tests.owners.test_pulumi_stack import StackSite, longer_limit

check, calls = JournalProvider.check, itertools.count(1)

def check_or_die(*arguments):
    if next(calls) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    return check(*arguments)

JournalProvider.check = check_or_die
site = StackSite(Path(sys.argv[1]), is_shared=sys.argv[2] == "shared")
site.pulumi("up", longer_limit(site))
"""


@pytest.mark.soak
@pytest.mark.parametrize(
    ("state", "step"), [("local", 1), ("local", 5), ("local", 9), pytest.param("shared", 5, marks=pytest.mark.postgres)]
)
def test_a_carry_over_that_is_killed_loses_nothing(tmp_path, request, monkeypatch, state, step):
    if state == "shared":
        monkeypatch.setenv("DB", request.getfixturevalue("database"))
        monkeypatch.setenv("KEY", "passphrase")
    site = StackSite(tmp_path, is_shared=state == "shared").create().with_released_stack()
    argv = [sys.executable, "-c", KILLED_UPDATE, str(tmp_path), state, str(step)]
    assert subprocess.run(argv, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert site.resources().keys() == SPECS.keys()
    assert site.pulumi("up", longer_limit(site)) == ["partitions vision"]
    assert_carried_over(site)


def test_changes_keep_their_order_and_values_that_pulumi_must_not_or_cannot_carry_arrive_whole(site, caplog):
    caplog.set_level(logging.DEBUG, "lifecycle")
    odd = {"huge": 2**60 + 1, "null": None, "empty": {}, "none": [], "__x": 1, "id": 0.5, "long": "x" * 500}
    objects = [
        Object(path="Secret/a/b", manifest={"kind": "Secret", "data": {"token": "aHVudGVy"}}),
        Object(path="Odd.example.com/a", manifest={"kind": "Odd", "spec": odd}),
    ]
    site.pulumi(
        "up",
        site.change(None, Reservation(name="old"), makes_room=True),
        *(site.change(wanted, None) for wanted in objects),
        site.change(Qos(name="adopted"), Qos(name="adopted")),
        *(site.change(None, found) for found in (Account(name="b"), Account(name="c"), Qos(name="a"))),
    )
    assert site.written == [
        ("reservations old", None),
        ("objects Secret/a/b", objects[0]),
        ("objects Odd.example.com/a", objects[1]),
        *((name, None) for name in ("accounts b", "accounts c", "qos a")),
    ]
    assert site.resources().keys() == {"objects Secret/a/b", "objects Odd.example.com/a", "qos adopted"}
    for value in ("aHVudGVy", "x" * 500):
        assert value not in site.stack_file().decode() + caplog.text


def test_an_update_starts_pulumi_twice_saves_at_its_end_and_reads_only_what_it_is_about(site, caplog, monkeypatch):
    site.pulumi("up", *(site.change(Qos(name=name), None) for name in "abc"))
    before, stored, seen_by_writes = site.resources(), site.stack_file(), []
    caplog.set_level(logging.INFO, "lifecycle")
    monkeypatch.setattr("subprocess.check_output", Mock(side_effect=AssertionError("its version is known")))
    monkeypatch.setattr(pulumi_provider, "is_another_user", search := Mock(return_value=False))
    changes = [site.change(Qos(name="a", gpus=1), Qos(name="a")), site.change(Qos(name="d"), None)]
    site.pulumi("up", *(replace(each, write=lambda _: seen_by_writes.append(site.stack_file())) for each in changes))

    assert re.findall(r"localhost: (pulumi [a-z ]+) ->", caplog.text) == ["pulumi stack export", "pulumi up"]
    assert (seen_by_writes, search.call_count) == ([stored, stored], 3)  # One read and two writes.
    after = site.resources()
    assert after.pop("qos d")[1]["name"] == "d"
    assert after == before | {"qos a": (before["qos a"][0], before["qos a"][1] | {"gpus": 1})}


def test_the_provider_writes_nothing_that_is_not_in_the_journal(site):
    with site.open() as workspace:
        change = site.change(Qos(name="a", gpus=1), Qos(name="a"))
        provider = JournalProvider(RESOURCE_TYPES, [change], Digests(workspace.env))
    wanted = provider.wanted["qos", "a"]
    for attempt in (
        lambda: provider.update(("qos", "a"), wanted | {"gpus": 2}),
        lambda: provider.create(("qos", "b"), wanted | {"name": "b"}),
        lambda: provider.delete(("qos", "a")),
        lambda: provider.delete(("qos", "b")),
    ):
        with pytest.raises(LifecycleError, match="this change is not in the journal"):
            attempt()
    assert site.written == []


@pytest.mark.soak
def test_a_failed_write_stops_the_update_and_is_not_tried_again_by_the_next(site):
    def refuse(_properties):
        raise LifecycleError("sacctmgr says no")

    failing = site.change(Qos(name="a", gpus=1), Qos(name="a"))
    failing = type(failing)(failing.address, failing.wanted, failing.found, refuse)
    with pytest.raises(LifecycleError, match=r"^qos a: sacctmgr says no$"):
        site.pulumi("up", failing, site.change(Qos(name="b"), None), site.change(None, Qos(name="c")))
    assert site.written == []
    assert site.pulumi("up", site.change(Qos(name="d"), None)) == ["qos d"]


def test_another_local_user_can_neither_read_nor_delete(monkeypatch):
    provider = Mock(
        models={}, as_stored={("qos", "b")}, is_read_only=False, failure=None, **{"read.return_value": None}
    )
    with serving(provider) as variables:
        port = variables["PULUMI_DEBUG_PROVIDERS"].rpartition(":")[2]
        with grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", 0)]) as channel:
            stub = provider_pb2_grpc.ResourceProviderStub(channel)
            calls = [(stub.Read, proto.ReadRequest(id="qos a")), (stub.Delete, proto.DeleteRequest(id="qos a"))]
            with monkeypatch.context() as patch:
                patch.setattr(os, "geteuid", Mock(return_value=os.geteuid() + 1))
                for call, request in calls:
                    with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
                        call(request)
                assert stub.Read(proto.ReadRequest(id="qos b")) == proto.ReadResponse(
                    id="qos b", properties={}, inputs={}
                )
            assert (provider.read.call_count, provider.delete.call_count, provider.failure) == (0, 0, None)
            for call, request in calls:
                call(request)
    assert (provider.read.call_count, provider.delete.call_count) == (1, 1)


def test_pulumi_accepts_the_providers_schema(site):
    with site.open() as workspace, serving(JournalProvider(RESOURCE_TYPES, [], Digests(workspace.env))) as variables:
        variables |= {"PULUMI_HOME": str(site.root), "PULUMI_SKIP_UPDATE_CHECK": "true"}
        variables |= {"PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true"}
        argv = [install_pulumi(workspace.env), "package", "get-schema", "lifecycle"]
        shown = subprocess.run(argv, env=os.environ | variables, cwd=site.root, capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    resources = json.loads(shown.stdout)["resources"]
    assert resources.keys() == {model.token for model in RESOURCE_TYPES.values()}
    partition = resources["lifecycle:slurm:Partition"]
    assert partition["inputProperties"]["allow_groups"] == {"type": "array", "items": {"type": "string"}}
    assert "saved_lines" in partition["properties"].keys() - partition["inputProperties"].keys()

import uuid

import pytest

from lifecycle.errors import LifecycleError
from lifecycle.lab import factory
from lifecycle.lab.faults import FAULTS, faults_in, with_fault
from lifecycle.stages.hardware.model import Profile
from tests.commands import SiteFolder


def server(gpus):
    return factory.build(Profile(nodes="all", gpus=gpus), uuid.UUID(int=1))


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_listed_in_its_slot_and_no_other_is(name):
    healthy, slot = server(8), 3 if FAULTS[name].part else None
    assert not list(faults_in(healthy, healthy))
    listed = [
        (injected.fault, injected.slot)
        for injected in faults_in(with_fault(healthy, healthy, name, slot, None), healthy)
    ]
    assert listed == [(name, slot), *([("xid", slot)] if name == "lost-gpu" else [])]


def test_a_slot_is_a_position_also_beside_a_missing_gpu():
    healthy = server(12)
    broken = with_fault(with_fault(healthy, healthy, "missing-gpu", None, None), healthy, "xid", 10, None)
    assert broken.kernel_log[0].startswith("NVRM: Xid (PCI:0000:1a:00): 79, ")


@pytest.mark.parametrize(
    ("gpus", "name", "slot", "code", "reason"),
    [
        (2, "mising-gpu", None, None, "Did you mean 'missing-gpu'"),
        (0, "hang", None, None, "has no GPU"),
        (2, "ecc", 2, None, "no GPU in slot 2. Use one of: 0, 1"),
        (0, "psu", -1, None, "no power supply in slot -1"),
        (2, "bmc", 0, None, "Leave out --slot"),
        (2, "ecc", None, 48, "only xid takes --code"),
    ],
)
def test_refusals(gpus, name, slot, code, reason):
    with pytest.raises(LifecycleError, match=reason):
        with_fault(server(gpus), server(gpus), name, slot, code)


def test_without_a_lab_the_faults_are_only_listed(tmp_path):
    site = SiteFolder(tmp_path)
    assert "missing-gpu" in site.run("lab", "fault", code=0).out
    assert "The lab is not up" in site.run("lab", "fault", "gpu01", "ecc", code=1).err
    assert "--clear takes a node" in site.run("lab", "fault", "--clear", code=1).err

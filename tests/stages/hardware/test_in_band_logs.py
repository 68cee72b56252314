"""What the kernel and Fabric Manager have logged."""

import json

import pytest
from pydantic import ValidationError

from lifecycle.stages.hardware.in_band.facts import facts_of
from lifecycle.stages.hardware.in_band.model import InBand
from tests.stages.hardware.in_band_fleet import populate
from tests.stages.hardware.in_band_outputs import gpu, printing, report, smi
from tests.stages.hardware.log_lines import FATAL, HARMLESS, NIC, VERDICTS, WARN, xid
from tests.stages.hardware.test_in_band import MISSING, SECOND, faults, node, ran, severity_of, unreadable

GRAVITY = {"fatal": [(True, True)], "warn": [(False, False)], "ignore": []}
DEAD_NIC = f"{NIC} health recovery failed"


@pytest.mark.parametrize(("lines", "verdict"), VERDICTS.items())
def test_each_message_has_its_verdict(lines, verdict):
    assert severity_of(node(dmesg=lines)) == GRAVITY[verdict]


def test_a_fault_names_its_device():
    assert faults(node(dmesg=xid("146, TLW_RX Fatal"))) == [
        (SECOND, "771", "Xid 146", "none", "in this boot (reset the GPU)")
    ]
    assert faults(node(dmesg=DEAD_NIC)) == [
        ("NIC 0000:5C:00.0", None, "nic-failed", "none", "in this boot (the driver could not recover it)")
    ]
    (fact,) = facts_of(node(dmesg=DEAD_NIC))["kernel_messages"]
    assert (fact["slot"], fact["name"]) == ("NIC 0000:5C:00.0", "nic-failed")


def test_a_profile_moves_codes_of_any_grade_and_messages():
    both = node(dmesg=xid("145, A Nonfatal\n") + xid("145, B Fatal"))
    assert severity_of(both, xids={"warn": "145"}) == GRAVITY["warn"]
    assert severity_of(node(dmesg=xid("145, A Nonfatal")), xids={"fatal": "145"}) == GRAVITY["fatal"]
    assert severity_of(node(dmesg=DEAD_NIC), kernel_messages={"nic-failed": "ignore"}) == []
    with pytest.raises(ValidationError, match="no kernel message is named 'nic-faild'"):
        InBand.model_validate({"kernel_messages": {"nic-faild": "warn"}})


def test_the_log_of_a_node_without_gpus_is_judged_too():
    assert severity_of(node(MISSING, dmesg=DEAD_NIC), gpus=0) == GRAVITY["fatal"]
    assert unreadable(node(MISSING, dmesg=ran(status=1, err="refused"), journal=ran()), gpus=0) == ["dmesg: refused"]


@pytest.mark.sshd
def test_the_node_sends_all_that_the_verdicts_need(site, shared_host):
    groups = {"fatal": FATAL, "warn": WARN, "harmless": HARMLESS}
    logs = {name: "\n".join(["Linux version 6", *lines]) for name, lines in groups.items()}
    logs |= {"again": "\n".join(["Linux version 6", FATAL[8]])}
    tools = {"nvidia-smi": smi(report(gpu(0), gpu(1)))}
    stamped = {name: "\n".join(f"[  7.5] {line}" for line in log.splitlines()) for name, log in logs.items()}
    populate(site, shared_host, {name: tools | {"dmesg": printing(log)} for name, log in stamped.items()})
    site.write(hardware=json.dumps({"profiles": {"p": {"nodes": "all", "in_band": True}}}))
    results = site.run("drift", "--json", code=2).json["results"]
    found = {entry["target"]: sorted((f["slot"], f["what"], f["found"]) for f in entry["faults"]) for entry in results}
    assert found == {name: sorted((f[0], f[2], f[4]) for f in faults(node(dmesg=log))) for name, log in logs.items()}
    assert (found["harmless"], len(found["again"]), len(found["warn"])) == ([], 1, len(WARN))

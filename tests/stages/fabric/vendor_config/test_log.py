"""A failed commit on EOS or NX-OS can be diagnosed from `runs RUN --log` alone."""

import logging

import pytest

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.vendor_config.transcript import Reply, send_logged
from tests.access.https import PASSWORD
from tests.stages.fabric.eos.cli import RejectedError
from tests.stages.fabric.eos.switches import SECRETS as EOS_SECRETS
from tests.stages.fabric.logs import assert_in_order, log_of_last_run
from tests.stages.fabric.nxos.cli import CliError
from tests.stages.fabric.nxos.stand_in import SECRETS as NXOS_SECRETS
from tests.stages.fabric.vendor_config.conftest import EosLeaf

ROUTE = "ip route 192.0.2.0/24 Null0"
KEY = "ntp authentication-key 1 md5 7 planted77"
MASKED_KEY = "ntp authentication-key 1 md5 (hidden)"


def secrets_in(log):
    return [secret for secret in ("planted77", PASSWORD, *EOS_SECRETS, *NXOS_SECRETS) if secret in log]


def test_a_rejected_line_is_logged_with_the_switchs_words_and_the_revert(leaf_with):
    leaf = leaf_with()
    is_eos = isinstance(leaf, EosLeaf)

    def reject(command):
        if command == KEY:
            raise (RejectedError if is_eos else CliError)("% The value 'planted77' is too short")

    setattr(leaf.switch, leaf.hook, reject)
    site = leaf.declare(ROUTE, KEY)
    site.run("apply", "--yes", code=3)
    log = log_of_last_run(site)
    assert_in_order(
        log,
        "leaf1: arm a revert timer of 180 s and load the config",
        "leaf1> configure session lifecycle-"
        if is_eos
        else "leaf1: send `configure replace...timeout 180` -> accepted",
        f"leaf1> {MASKED_KEY}\n",
        f"WARNING...leaf1: the switch rejected command ..., `{MASKED_KEY}`: % The value '(hidden)' is too short",
        "leaf1: send `configure session lifecycle-... abort` -> accepted" if is_eos else "commands -> rejected",
        "leaf1: arm a revert timer of 180 s and load the config -> failed: ",
        "leaf1: no change is unconfirmed" if is_eos else "leaf1: send `rollback running-config file ...` -> accepted",
        "leaf1: revert any unconfirmed change -> done",
        "leaf1: compare the running config with the snapshot -> it is as it was before the change",
    )
    assert secrets_in(log) == []


def test_a_commit_that_fails_a_gate_is_logged_from_its_timer_to_its_revert(leaf_with):
    leaf = leaf_with()
    site = leaf.declare(ROUTE, KEY, rollout="gates: [{name: nccl, run: 'echo too slow; false', where: controller}]")
    site.run("apply", "--yes", code=3)
    log = log_of_last_run(site)
    is_eos = isinstance(leaf, EosLeaf)
    assert_in_order(
        log,
        f"leaf1> {ROUTE}\n",
        "leaf1> configure session lifecycle-... commit timer 00:04:00" if is_eos else "commands -> accepted",
        f"leaf1: arm a revert timer of 240 s and load the config -> changed ...lines {ROUTE}",
        "leaf1: read back the running config -> the change is in place",
        "leaf1: check bgp -> passed: it has no BGP sessions",
        "ERROR...gate nccl: ...too slow",
        "leaf1: send `configure session lifecycle-... abort`" if is_eos else "leaf1: send `rollback running-config",
        "leaf1: revert any unconfirmed change -> done",
    )
    assert "confirm the change" not in log
    assert secrets_in(log) == []


def test_commands_whose_answer_never_comes_are_logged(caplog):
    def send():
        raise TargetError("no answer")

    with caplog.at_level(logging.INFO, "lifecycle"), pytest.raises(TargetError):
        send_logged("leaf1", [ROUTE, KEY], send, list)
    assert_in_order(caplog.text, f"leaf1> {ROUTE}", f"leaf1> {MASKED_KEY}", "send 2 commands -> failed: no answer")


@pytest.mark.parametrize("commands", [["show running-config"], ["write memory", "show running-config"]])
def test_the_output_of_a_read_is_never_logged(caplog, commands):
    with caplog.at_level(logging.DEBUG, "lifecycle"):
        send_logged("leaf1", commands, lambda: [*[Reply() for _ in commands[1:]], Reply("banner words")], list)
    assert "show running-config" in caplog.text
    assert "banner words" not in caplog.text

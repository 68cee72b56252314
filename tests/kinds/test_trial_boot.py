"""Which nodes are switched off and on after a trial boot, with the network and the BMCs left out."""

from types import SimpleNamespace

from lifecycle.errors import TargetError
from lifecycle.owners import trial_boot
from lifecycle.owners.reboot import RebootFailure
from tests.kinds.declared import document_of


def test_only_a_silent_node_on_trial_is_power_cycled(tmp_path, monkeypatch):
    trial = document_of(tmp_path, "all: {kernel_args: {pci: off}}")
    work = dict.fromkeys(("silent", "no_bmc", "answers", "never_rebooted"), trial)
    work["no_trial"] = document_of(tmp_path, "all: {kernel_args: {pci: {value: off, trial_boot: false}}}")
    errors = dict.fromkeys(work, RebootFailure("not confirmed", was_sent=True))
    errors["never_rebooted"] = RebootFailure("cannot reboot")
    cycled = []

    def on_each_bmc(nodes, action):
        return {node: TargetError("it has none") if node == "no_bmc" else action(node, node) for node in nodes}

    def activity(_, nodes):
        return {node: {} if node == "answers" else TargetError("silence") for node in nodes}

    monkeypatch.setattr("lifecycle.access.power.power_cycle", cycled.append)
    monkeypatch.setattr(trial_boot, "try_reboot", lambda *_: dict(errors))
    monkeypatch.setattr(trial_boot, "activity_on", activity)
    monkeypatch.setattr(trial_boot, "await_quiet", lambda _, __, patience: dict.fromkeys(patience))
    env = SimpleNamespace(
        connections=SimpleNamespace(
            ssh=SimpleNamespace(run_each=dict, ask_each=lambda *_: {}), bmcs=SimpleNamespace(each=on_each_bmc)
        ),
        site=SimpleNamespace(rollout=SimpleNamespace(reboot_within=1)),
    )
    told = trial_boot.reboot_for(env, "day2", work, list(work))
    assert (cycled, told.keys()) == (["silent"], work.keys())
    assert told["silent"].endswith("it is back")
    assert "reset it" in told["no_bmc"]

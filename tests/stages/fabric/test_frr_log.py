"""What the FRR agent reports of its commands, and how that is logged. tests/end_to_end/test_fabric.py has real runs."""

import logging

import pytest

from lifecycle.node.frr import actions as agent
from lifecycle.stages.fabric.frr.transcript import Transcript
from tests.stages.fabric.logs import assert_in_order


@pytest.fixture
def log_of(caplog, monkeypatch):
    """Gives a function that has the agent do some work as one request, and returns the log of its reply."""

    def log_of(work, sent=()):
        def links(_):
            work()

        monkeypatch.setattr(agent, "links", links)
        transcript, reply = Transcript("leaf1"), agent.run_action({"action": "links"})
        transcript.hide_secrets_of(sent)
        caplog.clear()
        with caplog.at_level(logging.INFO, "lifecycle"):
            transcript.log_commands(reply, logging.INFO)
        return caplog.text, reply.get("error")

    return log_of


def test_the_commands_before_a_failure_are_reported_and_a_reads_output_is_not(log_of, tmp_path):
    (tmp_path / "config").write_text("banner words")

    def work():
        agent.run("cat", str(tmp_path / "config"))
        agent.run("false", check=False)
        agent.run("sh", "-c", "echo % Unknown command >&2; exit 2")

    log, error = log_of(work)
    assert_in_order(
        log, "$ cat ... -> exit 0", "$ false -> exit 1, ignored", "-> exit 2 (", "leaf1: ...% Unknown command"
    )
    assert (error, "banner words" in log) == ("sh failed: % Unknown command", False)


def test_a_missing_program_and_a_fault_of_the_agent_are_reported_with_the_commands(log_of):
    assert "$ /no/vtysh -> no exit status" in log_of(lambda: agent.run("/no/vtysh"))[0]
    log, error = log_of(lambda: int(agent.run("true").stdout))
    assert ("$ true -> exit 0" in log, "/no/vtysh" in log) == (True, False)
    assert error.startswith("unexpected ValueError: ")


@pytest.mark.parametrize(
    ("output", "sent"),
    [
        ("line 2: neighbor x password hunter2", []),
        ("Failed to execute ['no', 'neighbor', 'x', 'password', 'hunter2']", []),
        ("% hunter2 is too short", [" neighbor x password hunter2"]),
    ],
)
def test_secrets_in_a_commands_output_are_hidden(log_of, tmp_path, output, sent):
    (tmp_path / "output").write_text(output)
    log, _ = log_of(lambda: agent.run("cat", str(tmp_path / "output"), report_stdout=True), sent)
    assert ("hunter2" in log, "(hidden)" in log) == (False, True)

"""The one way to run a program on a device, with programs that misbehave."""

import os
import signal
import sys
from pathlib import Path

import pytest

from lifecycle.node import commands
from lifecycle.node.commands import run, run_to_end
from lifecycle.node.runtime import WORK_VARIABLE
from tests.hosts import wait_until


@pytest.fixture(autouse=True)
def _no_descriptor_is_left(monkeypatch):
    monkeypatch.setattr(commands, "_LINGER_SECONDS", 0.05)
    before = os.listdir("/proc/self/fd")
    yield
    assert len(os.listdir("/proc/self/fd")) <= len(before)


def has_ended(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_the_streams_are_separate_or_merged_and_in_the_c_locale(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    argv = ["sh", "-c", 'echo $LC_ALL; echo "$0" >&2; exit 3', "Größe"]
    done = run(argv, 60)
    assert (done.status, done.output, done.errors) == (3, "C\n", "Größe\n")
    assert run(argv, None, merged=True).output == "C\nGröße\n"
    assert run(argv, 60, merged=True, last_bytes=2).output == "e\n"


def test_more_than_a_pipe_holds_goes_in_and_out():
    given = os.urandom(3 * 2**20)
    assert run(["cat"], 60, given=given).stdout == given
    assert run(["true"], 60, given=given).status == 0


@pytest.mark.parametrize("is_change", [False, True])
def test_the_time_limit_ends_its_children_too(monkeypatch, is_change):
    if is_change:
        monkeypatch.setenv(WORK_VARIABLE, "1")
    done = run(["sh", "-c", "sleep 600 & echo $!; wait"], 0.5)
    assert done.status is None
    wait_until(lambda: has_ended(done.output), "its child has ended")


def test_a_program_that_has_closed_its_output_still_has_a_time_limit():
    with pytest.raises(LookupError, match=r"^sh did not finish within 0\.1 s$"):
        run_to_end(["sh", "-c", "exec sleep 600 >&- 2>&-"], 0.1, LookupError)


def test_a_missing_program_is_named():
    with pytest.raises(LookupError, match=r"^no-such-program is not installed$"):
        run_to_end(["no-such-program"], 60, LookupError)


def test_with_grace_a_program_can_clean_up():
    done = run(["sh", "-c", "trap 'echo cleaned; exit' TERM; sleep 600 & wait"], 0.5, grace=60)
    assert (done.status, done.output) == (None, "cleaned\n")


def test_a_changes_programs_stay_in_its_session(monkeypatch):
    monkeypatch.setenv(WORK_VARIABLE, "1")
    assert int(run([sys.executable, "-IS", "-c", "import os; print(os.getsid(0))"], 60).output) == os.getsid(0)


def test_a_program_that_outlives_its_killing_is_not_waited_for_and_is_reaped_later(monkeypatch):
    spared = []
    monkeypatch.setattr(commands, "_signal_group", lambda process, _: spared.append(process.pid))
    assert run(["sleep", "600"], 0.05).status is None
    os.kill(spared[0], signal.SIGKILL)
    wait_until(lambda: has_ended(spared[0]), "it has ended")
    run(["true"], 60)
    assert not os.path.exists(f"/proc/{spared[0]}")


def test_a_daemon_that_keeps_the_output_is_not_waited_for_and_can_go_on_printing(tmp_path):
    os.mkfifo(tmp_path / "go")
    done = run(
        ["sh", "-c", "(read -r _ < go; seq 100000 && seq 100000 >&2 && touch alive) & echo up"], 60, cwd=tmp_path
    )
    assert (done.status, done.output) == (0, "up\n")
    (tmp_path / "go").write_text("\n")
    wait_until((tmp_path / "alive").exists, "the daemon has printed")


def test_children_can_be_killed_after_a_success():
    done = run(["sh", "-c", "sleep 600 & echo $!"], 60, kills_children=True)
    assert done.status == 0
    wait_until(lambda: has_ended(done.output), "its child has ended")

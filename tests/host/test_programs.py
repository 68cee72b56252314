import logging
import os

import pytest

from lifecycle.host.programs import (
    PIPE,
    ProgramError,
    ProgramFailedError,
    ProgramStartError,
    ProgramTimeoutError,
    run,
    run_program,
    start_program,
)


@pytest.fixture(autouse=True)
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, "lifecycle")


def test_a_program_gets_its_input_folder_and_environment(tmp_path):
    result = run_program(["/bin/sh", "-c", "cat; pwd; echo $A >&2"], input="in\n", cwd=tmp_path, env={"A": "b"})
    assert (result.status, result.stdout_text, result.stderr) == (0, f"in\n{tmp_path}\n", b"b\n")


def test_a_failure_names_the_last_line_of_stderr_or_the_status():
    with pytest.raises(ProgramFailedError, match=r"^sh failed: two$"):
        run_program(["sh", "-c", "echo one >&2; echo two >&2; exit 3"])
    with pytest.raises(ProgramFailedError, match=r"^sh failed: exit status 3$"):
        run_program(["sh", "-c", "echo secret; exit 3"])
    assert run_program(["sh", "-c", "exit 3"], check=False).status == 3


@pytest.mark.parametrize("function", [run_program, start_program])
def test_a_missing_program_is_named(function):
    with pytest.raises(ProgramStartError, match=r"^cannot run no-such-program: No such file or directory$") as raised:
        function(["no-such-program"])
    assert raised.value.is_missing


def test_a_timeout_in_a_new_session_also_kills_the_children():
    read_end, write_end = os.pipe()
    with pytest.raises(ProgramTimeoutError, match=r"^sh did not finish within 0.1 s$"):
        run_program(["sh", "-c", "sleep 3600 & wait"], timeout=0.1, stdout=write_end, new_session=True)
    os.close(write_end)
    with os.fdopen(read_end) as pipe:
        assert pipe.read() == ""  # This returns only once no process holds the other end.


def test_input_output_and_a_replaced_command_stay_out_of_the_log(caplog):
    with pytest.raises(ProgramFailedError):
        run_program(["sh", "-c", "cat; echo hunter2 >&2; exit 1"], input="hunter2", log_as="the password command")
    assert "the password command -> exit 1" in caplog.text
    assert "hunter2" not in caplog.text


def test_output_is_logged_on_request(caplog):
    run_program(["cat"], input="v1.2", log_output=True)
    assert "localhost: stdout: v1.2" in caplog.messages


def test_a_started_program_keeps_running(caplog):
    with start_program(["cat"], stdin=PIPE, stdout=PIPE) as process:
        assert process.communicate(b"hello")[0] == b"hello"
    assert f"cat -> started as process {process.pid}" in caplog.text


def test_a_system_tool_that_fails_or_is_missing_names_the_purpose():
    assert run("sh", "-c", "echo $LC_ALL; umask", purpose="ask") == "C\n0022\n"
    with pytest.raises(ProgramError, match=r"^Could not pack it:\n  no space$"):
        run("sh", "-c", "echo no space >&2; exit 1", purpose="pack it")
    with pytest.raises(ProgramError, match=r"^Could not pack it: cannot run no-such-program: "):
        run("no-such-program", purpose="pack it")

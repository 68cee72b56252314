"""`-v`, `--message` and `runs RUN --log`."""

import pytest
import typer.main

from lifecycle.cli.main import app
from tests.commands import SiteFolder
from tests.hosts import host, network, site  # noqa: F401

SECRET = "planted-hunter2"


def test_every_command_takes_v():
    def commands(command):
        yield command
        for child in getattr(command, "commands", {}).values():
            yield from commands(child)

    found = list(commands(typer.main.get_command(app)))
    assert len(found) > 40
    assert [command.name for command in found if not any("-v" in option.opts for option in command.params)] == []


def test_the_log_goes_to_stderr_and_only_on_request(tmp_path):
    folder = SiteFolder(tmp_path, HOME=str(tmp_path)).write(
        site="{name: x, nodes: {n1: {address: 127.0.0.1}}, ssh: {port: 1}}", day2="all: {files: {/x: {content: a}}}"
    )
    quiet, verbose, detailed = (folder.run("plan", "--json", *flags, code=2) for flags in ([], ["-v"], ["-vv"]))
    assert quiet.json == verbose.json == detailed.json
    assert (quiet.err, "Connection refused" in verbose.err) == ("", True)
    assert (" DEBUG " in verbose.err, " DEBUG " in detailed.err) == (False, True)


@pytest.mark.parametrize(
    ("words", "logged"),
    [
        (["apply", "-m", SECRET], "apply -m ..."),
        (["apply", f"-m{SECRET}"], "apply -m..."),
        (["apply", "-ym", SECRET], "apply -ym ..."),
        (["apply", f"--message={SECRET}"], "apply --message=..."),
        (["hold", "n1", "--reason", SECRET], "hold n1 --reason ..."),
    ],
)
def test_free_text_is_left_out_of_the_logged_command_line(tmp_path, words, logged):
    folder = SiteFolder(tmp_path, HOME=str(tmp_path)).write(
        site="{name: x, nodes: {n1: {address: 127.0.0.1}}, ssh: {port: 1}}"
    )
    first = folder.run(*words, "-v").err.splitlines()[0]
    assert f"lifecycle {logged} -v --site " in first


@pytest.mark.sshd
def test_a_run_keeps_its_log_and_its_message_and_no_secret(host, site):  # noqa: F811
    site.environment["PLANTED"] = SECRET
    site.manage(n1=host).write(day2="all: {files: {/srv/a: {secret: 'env:PLANTED'}}}")
    applied = site.run("apply", "--yes", "-vv", "--message", "ticket 12", code=0)
    log = site.run("runs", "1", "--log", code=0).out
    entries = site.run("runs", "1", "--log", "--json", code=0).json["log"]
    assert "lifecycle apply --yes -vv --message ... --site " in entries[0]["message"]
    assert {"debug", "info"} <= {entry["level"] for entry in entries}
    assert "run 1 is applied" in log
    assert SECRET not in applied.text + log
    assert "ticket 12" in site.run("runs", code=0).out
    assert site.run("runs", "1", "--json", code=0).json["runs"][0]["user_message"] == "ticket 12"

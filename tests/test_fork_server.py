import os
import subprocess

import pytest

from tests.commands import SiteFolder
from tests.fork_server import ForkServer
from tests.plugins.installing import install_example


@pytest.mark.parametrize("arguments", [("stages",), ("runs", "x"), ("drift", "--json", "--limit", "n2")])
def test_a_forked_command_answers_as_a_fresh_one_does(tmp_path, arguments):
    site = SiteFolder(tmp_path).write(site="{name: x, nodes: {n1: {address: 127.0.0.1}}, ssh: {port: 1}}")
    assert site.run(*arguments) == site.run(*arguments, fresh=True)


def test_a_command_that_outlasts_its_time_is_ended(tmp_path):
    site = SiteFolder(tmp_path).write(site="{name: x, nodes: {n1: {address: 127.0.0.1}}, ssh: {port: 1}}", day2="{}")
    with pytest.raises(subprocess.TimeoutExpired):
        site.run("serve", "--listen", "127.0.0.1:0", within=0.2)


def test_a_variable_that_python_reads_at_its_start_needs_a_fresh_one():
    server = ForkServer()
    assert server.can_run(os.environ | {"HOME": "/elsewhere"})
    assert not server.can_run(os.environ | {"PYTHONPATH": "/elsewhere"})


def test_a_forked_command_finds_the_plug_ins_that_a_fresh_one_does(tmp_path):
    site = SiteFolder(tmp_path / "site", **install_example(tmp_path / "packages"))
    forked = site.run("schema", "day2", code=0)
    assert "alternatives" in forked.json["$defs"]["Section"]["properties"]
    assert forked == site.run("schema", "day2", fresh=True)

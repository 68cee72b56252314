"""What a run's log says about Ansible's and Nornir's tasks and about revert timers, on real hosts."""

import json
import re

import pytest
import yaml

pytestmark = pytest.mark.sshd
SECRET = "first-planted-line\nsecond-planted-line"
TASKS = """
from nornir.core.task import Result

def write(task, text):
    return Result(task.host, result="planted-result", diff="planted-diff", changed=True)

def refuse(task):
    raise ValueError(f"bad token {task.host['token']}")

def configure(task):
    task.run(write, text="planted-argument")
    task.run(refuse)
"""


@pytest.fixture
def host(network, site):
    made = network.host()
    site.manage(gpu01=made)
    site.environment["TOKEN"] = SECRET
    return made


def failed_apply(site, *arguments):
    """Returns the stored log, after checking that neither it nor the output has a planted value."""
    ran = site.run("apply", "--yes", "-vv", *arguments, code=3)
    log = site.run("runs", "1", "--log", code=0).out
    assert [line for line in (ran.text + log).splitlines() if "planted" in line] == []
    return re.sub(r" \(\d+\.\d\d s\)", " (TIME)", log)


def declare(site, **program):
    manifest = {"owns": {"files": ["/etc/app.conf"]}, "secrets": {"token": "env:TOKEN"}, "way_back": "restore"}
    site.put("stages/app.yaml", yaml.safe_dump(manifest | program))


def test_a_sites_playbook_is_logged_without_arguments_output_or_what_no_log_hides(site, host):
    hidden = {"shell": "echo planted-{{ item }} >&2; false", "loop": ["one"], "no_log": True, "ignore_errors": True}
    tasks = [
        {"name": "Write", "copy": {"dest": "/etc/app.conf", "content": "planted-content"}, "diff": True},
        {"name": "Loop", "debug": {"msg": "{{ item }}"}, "loop": ["planted-item"], "changed_when": True},
        {"name": "Hidden loop", **hidden},
        {"name": "Hidden", "fail": {"msg": "planted-message"}, "no_log": True, "ignore_errors": True},
        {"name": "Break", "shell": 'echo planted-output; echo "no licence for {{ token }}" >&2; exit 7'},
    ]
    play = {"name": "Set up", "hosts": "gpu:missing", "gather_facts": False, "tasks": tasks}
    site.put("playbooks/app.yaml", json.dumps([play], indent=1))
    declare(site, playbook="playbooks/app.yaml")
    log = failed_apply(site)
    for expected in (
        'playbook playbooks/app.yaml: starting the play "Set up"',
        "[WARNING]: Could not match supplied host pattern, ignoring: missing",
        'gpu01: task "Write" -> changed (TIME)',
        'gpu01: task "Loop" -> changed: 1 of 1 items (TIME)',
        'gpu01: task "Hidden" -> failed (ignored): hidden by no_log (TIME)',
        'gpu01: task "Break" -> failed: non-zero return code: no licence for (secret) (TIME)',
        "rc: 7",
        "stderr: no licence for (secret)",
        "gpu01: playbook playbooks/app.yaml -> exit 2 (TIME)",
        # The rollback, by our own playbook.
        'gpu01: task "Write files" -> changed: /etc/app.conf (TIME)',
    ):
        assert expected in log


def test_an_error_in_a_playbook_is_logged_without_the_lines_that_ansible_quotes(site, host):
    site.put("playbooks/app.yaml", "- hosts: gpu\n  tasks:\n    - no_such_module: {key: planted-argument}\n")
    declare(site, playbook="playbooks/app.yaml")
    assert re.search(
        r"playbook playbooks/app.yaml: \[ERROR\].*no_such_module.*\n.*Origin: .*app.yaml:3", failed_apply(site)
    )


def test_a_sites_nornir_tasks_are_logged_without_arguments_or_results(site, host):
    site.put("tasks/app.py", TASKS)
    declare(site, nornir="tasks/app.py:configure")
    log = failed_apply(site)
    assert 'gpu01: task "write" -> changed (TIME)' in log
    assert 'gpu01: task "refuse" -> failed: ValueError: bad token (secret) (TIME)' in log


def test_the_steps_of_a_revert_timer_are_logged(site, host):
    site.write(day2="all: {files: {/etc/hosts.allow: {content: '# planted-content'}}}").run("apply", "--yes", code=0)
    log = site.run("runs", "1", "--log", code=0).out
    assert re.search(r"gpu01: arming a revert timer of \d+ s for /etc/hosts.allow", log)
    steps = re.findall(r"gpu01: revert timer: (\w+) -> done", log)
    assert (list(dict.fromkeys(steps)), "planted" in log) == (["arm", "prolong", "disarm"], False)

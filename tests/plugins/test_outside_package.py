"""A package that is installed elsewhere extends the real command, through its entry points alone."""

import ast
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.commands import SiteFolder
from tests.hosts import Site, network  # noqa: F401
from tests.plugins.installing import OUTSIDE, PACKAGE, install_example

OLD, MIDDLE, NEW = (f"/opt/toolkit-{version}" for version in (1, 2, 3))
ROOT = OUTSIDE.parents[2]
ADDRESS = ("alternatives", "toolkit")


def choosing(path):
    return f"all: {{alternatives: {{toolkit: {path}}}, files: {{/etc/motd: {{content: hello}}}}}}"


def words_of(ran):
    return " ".join(ran.text.split())


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def packages(tmp_path):
    return tmp_path / "packages"


@pytest.fixture
def kind_folder(packages):
    return packages / PACKAGE / "alternatives"


@pytest.fixture
def offline_site(tmp_path, packages):
    return SiteFolder(tmp_path / "site", **install_example(packages)).write(site="name: pod1\nnodes: {gpu01: {}}")


def with_toolkits(host):
    for priority, path in enumerate((OLD, MIDDLE, NEW)):
        host.sh(f"mkdir {path}; update-alternatives --install /opt/toolkit toolkit {path} {priority}")
    return host


@pytest.fixture
def node(network):  # noqa: F811
    return with_toolkits(network.host())


@pytest.fixture
def site(network, node, tmp_path, packages):  # noqa: F811
    return Site(network, tmp_path, **install_example(packages)).manage(gpu01=node)


def choice_on(node):
    return tuple(node.sh("update-alternatives --get-selections | grep '^toolkit '").split()[1:])


def test_the_package_imports_nothing_of_ours_but_the_sdk_and_the_code_for_nodes():
    imported = set()
    for path in (OUTSIDE / PACKAGE).rglob("*.py"):
        for statement in ast.walk(ast.parse(path.read_text())):
            if isinstance(statement, ast.Import):
                imported.update(alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                imported.add(statement.module)
    libraries = {".".join(name.split(".")[:2]) if name.startswith("lifecycle.") else name for name in imported}
    top_levels = {name if name.startswith("lifecycle.") else name.partition(".")[0] for name in libraries}
    # Only its Ansible module imports Ansible.
    assert top_levels - sys.stdlib_module_names - {PACKAGE, "pydantic", "ansible"} == {
        "lifecycle.sdk",
        "lifecycle.node",
    }


def test_its_kind_is_a_key_of_day2_yaml_only_where_it_is_installed(offline_site):
    offline_site.write(day2=choosing(OLD), drift="repair: {kinds: [alternatives]}").run("validate", code=0, fresh=True)
    assert "alternatives" in offline_site.run("schema", "day2", code=0).json["$defs"]["Section"]["properties"]
    assert "alternatives" in SiteFolder(offline_site.root).run("validate", code=1).text
    said = words_of(offline_site.write(day2=choosing("toolkit-1")).run("validate", code=1))
    assert "day2.yaml:1" in said
    assert "alternatives > toolkit > path: this is not an absolute path" in said


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("KIND = Alternatives()", "KIND = 1 / 0", "from the package lifecycle-example, cannot be loaded"),
        ('35: "tasks.yaml"', '35: "lost.yaml"', "lost.yaml is missing"),
    ],
)
def test_a_broken_kind_is_named(offline_site, kind_folder, old, new, message):
    edit(kind_folder / "kind.py", old, new)
    said = words_of(offline_site.write(day2=choosing(OLD)).run("validate", code=1))
    assert "the plug-in alternatives in lifecycle.kinds" in said
    assert message in said


@pytest.mark.parametrize(
    ("file", "old", "bug", "cause"),
    [
        ("alternatives/kind.py", 'settings["path"]', 'settings["value"]', "internal error: KeyError('value')"),
        ("alternatives/kind.py", 'settings["path"]', 'open("/no/such")', "No such file or directory"),
        ("spool.py", "    folder: ", "    def model_post_init(self, _): {}[7]\n    folder: ", "KeyError(7)"),
    ],
)
def test_a_bug_in_its_code_is_reported_with_its_package_and_line(offline_site, packages, file, old, bug, cause):
    path = packages / PACKAGE / file
    edit(path, old, bug)
    line = path.read_text().partition(bug)[0].count("\n") + 1
    offline_site.write(site="name: pod1\nnodes: {gpu01: {groups: gpu}}\n" + SPOOL, day2=choosing(OLD))
    with offline_site.started("validate") as process:
        said = process.stdout.read()
        assert process.wait() == 1
    assert f"{cause}, in the plug-in package lifecycle-example, at {path}:{line}" in said


def printed_by(code, environment):
    return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | environment, text=True)


def test_a_worker_needs_the_same_version_of_the_package(offline_site, packages):
    code = "from lifecycle.engine.zones.shard import code_version; print(code_version())"
    without, installed = printed_by(code, {}), printed_by(code, offline_site.environment)
    edit(next(packages.glob("*.dist-info/METADATA")), "\nVersion: 1.0", "\nVersion: 1.1")
    assert len({without, installed, printed_by(code, offline_site.environment)}) == 3


def test_its_probes_read_and_list_on_python_3_6(offline_site, kind_folder, old_python):
    with (kind_folder / "probe.py").open("a") as probe:
        probe.write("\ndef list_all(stamp):\n    return {'stamp': stamp + 1}\n")
    edit(kind_folder / "kind.py", "import read_alternatives", "import list_all, read_alternatives")
    edit(kind_folder / "kind.py", "Probe(read_alternatives)", "Probe(read_alternatives, list_all=list_all)")
    code = f"""if True:
        import json
        from lifecycle.kinds.probe import listing_request, probe_request, survey_program
        from tests.on_device import ask
        keys = {{"alternatives": {{"no-such-group": None}}, "git_settings": {{"no.such": None}}}}
        to_list = {{"alternatives": listing_request({{"alternatives": 1}})["alternatives"]}}
        request = {{"read": [probe_request(keys)], "list": to_list}}
        print(json.dumps(ask(survey_program(keys, with_listing=True), request, python={str(old_python)!r})))
    """
    answer = json.loads(printed_by(code, offline_site.environment))
    assert answer["readings"][0]["kinds"] == {
        "alternatives": {"no-such-group": {"choices": []}},
        "git_settings": {"no.such": {"values": []}},
    }
    assert answer["listing"]["kinds"] == {"alternatives": {"stamp": 2}}


@pytest.mark.sshd
def test_its_kind_gets_plan_apply_drift_rollback_and_removal(site, node, packages, tmp_path):
    refusal = words_of(site.write(day2=choosing("/opt/other")).run("apply", "--yes", code=1))
    assert f"/opt/other is not one of the choices: {OLD}, {MIDDLE}, {NEW}" in refusal

    site.write(day2=choosing(OLD)).run("apply", "--yes", code=0)
    assert choice_on(node) == ("manual", OLD)
    assert site.run("apply", "--yes", "--json", code=0).json["run"] is None

    planned = site.write(day2=choosing(MIDDLE)).run("plan", "--json", code=2)
    assert planned.differences() == [("day2", "gpu01", (*ADDRESS, "path"), "pending")]
    assert choice_on(node) == ("manual", OLD)
    site.run("apply", "--yes", code=0)
    assert choice_on(node) == ("manual", MIDDLE)
    node.sh(f"update-alternatives --set toolkit {NEW}")
    assert site.run("drift", "--json", code=2).differences() == [("day2", "gpu01", (*ADDRESS, "path"), "drift")]
    node.sh(f"update-alternatives --set toolkit {MIDDLE}")

    shutil.move(packages, tmp_path / "uninstalled")
    missing = "the kind alternatives, and no installed package provides that kind"
    assert missing in words_of(site.write(day2="all: {}").run("plan", code=1))
    assert missing in words_of(site.run("rollback", "--yes", code=1))
    shutil.move(tmp_path / "uninstalled", packages)

    site.run("rollback", "--yes", code=0)
    assert choice_on(node) == ("manual", OLD)
    site.run("apply", "--yes", code=0)
    assert choice_on(node) == ("auto", NEW)

    shutil.rmtree(packages)
    site.run("drift", code=0)


@pytest.mark.sshd
def test_a_kind_that_is_not_idempotent_fails_the_proof_and_is_rolled_back(site, node, kind_folder):
    edit(kind_folder / "library/example_alternatives.py", "changed=bool(changed)", "changed=True")
    said = words_of(site.write(day2=choosing(OLD)).run("apply", "--yes", code=3))
    assert "idempotent" in said
    assert choice_on(node) == ("auto", NEW)


@pytest.mark.sshd
def test_its_kind_with_a_writer_gets_apply_and_removal(site, node):
    node.write("/etc/gitconfig", "[core]\neditor = vi\n")
    site.write(day2="all: {git_settings: {core.editor: nano, core.pager: -less}}").run("apply", "--yes", code=0)
    assert node.sh("git config --system --list").split() == ["core.editor=nano", "core.pager=-less"]
    site.write(day2="all: {}").run("apply", "--yes", code=0)
    assert node.sh("git config --system --list") == "core.editor=vi"


# The rollback runs these too, and then asks for another path.
WITNESSES = f"""
- name: Leave a trace
  ansible.builtin.copy: {{src: TRACE, dest: /srv/trace}}
  when: lifecycle_alternatives | selectattr('path', 'eq', '{OLD}') is any
- name: Fail on one node
  ansible.builtin.fail: {{msg: not here}}
  when: inventory_hostname == 'gpu02' and lifecycle_alternatives | selectattr('path', 'eq', '{OLD}') is any
"""


@pytest.mark.sshd
def test_a_host_goes_no_further_after_a_batch_or_a_task_file_fails_and_the_others_go_on(site, kind_folder, tmp_path):
    nodes = {name: with_toolkits(site.network.host()) for name in ("gpu01", "gpu02", "gpu03")}
    for host in nodes.values():
        host.sh("mkdir -p /etc/sysctl.d; touch -d @0 /etc/sysctl.d")
    nodes["gpu01"].write("/etc/gitconfig.lock", "")
    (tmp_path / "trace").write_bytes(trace := bytes(range(256)) * 1000)
    with (kind_folder / "tasks.yaml").open("a") as tasks:
        tasks.write(WITNESSES.replace("TRACE", str(tmp_path / "trace")))
    in_order = f"git_settings: {{core.editor: nano}}, alternatives: {{toolkit: {OLD}}}, sysctl: {{net.ipv4.tcp_ecn: 0}}"
    site.manage(**nodes).write(day2=f"all: {{{in_order}}}", rollout="waves: [100%]")
    said = words_of(site.run("apply", "--yes", code=3))
    assert "gpu01: set git's settings: core.editor: git failed: error: could not lock" in said
    assert "gpu02: fail on one node: not here" in said
    assert [host.exists("/srv/trace") for host in nodes.values()] == [False, True, True]
    assert [host.sh("stat -c %Y /etc/sysctl.d") != "0" for host in nodes.values()] == [False, False, True]
    assert nodes["gpu03"].read("/srv/trace") == trace
    assert {choice_on(host) for host in nodes.values()} == {("auto", NEW)}


@pytest.mark.sshd
def test_its_probe_cannot_disturb_those_of_other_kinds(site, kind_folder):
    with (kind_folder / "probe.py").open("a") as probe:
        probe.write("\nread_files = None\n\ndef _read(name):\n    return {}[name]\n")
    ran = site.write(day2=choosing(OLD)).run("drift", "--json")
    assert ran.statuses("day2") == {"gpu01": "unknown"}
    assert "alternatives toolkit: read_alternatives failed with KeyError" in json.dumps(ran.json)
    assert ran.differences() == [("day2", "gpu01", ("files", "/etc/motd", "content"), "drift")]


SPOOL = "scheduler: {type: spool, controller: gpu01, nodes: gpu, folder: /srv/queue}\n"
DISRUPTIVE = "all: {files: {/srv/x: {content: x, disruption: drain}}}"


@pytest.fixture
def spool_site(site, node):
    """A site whose one node runs the package's scheduler, with the job 7."""
    node.sh(
        "mkdir -p /srv/queue; cd /srv/queue; mkdir nodes running waiting; touch nodes/gpu01; echo gpu01 > running/7"
    )
    with (site.root / "inventory/site.yaml").open("a") as file:
        file.write(SPOOL)
    return site


def drain_reason(node):
    return node.sh("cat /srv/queue/nodes/gpu01").strip()


def is_changed(node):
    return node.sh("cat /srv/x 2>/dev/null || true").strip() == "x"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            "controller: gpu01\n  type: pbs",
            "no installed package provides the scheduler 'pbs' Install a package that provides it, "
            "or use one of these types: slurm, spool.",
        ),
        ("controller: gpu01\n  type: kubernetes", "Kubernetes has its own key in site.yaml"),
        ("{type: spool, controller: gpu01,\n  folder: queue}", "scheduler > folder: this is not an absolute path"),
        ("{type: spool, controller: gpu01,\n  foldre: /queue}", "Did you mean 'folder'?"),
        ("{type: slurm, controller: gpu01,\n  folder: /queue}", "the key 'folder' is not supported in scheduler"),
    ],
)
def test_bad_settings_of_a_scheduler_fail_at_their_line(offline_site, settings, message):
    offline_site.write(site=f"name: pod1\nnodes: {{gpu01: {{}}}}\nscheduler:\n  {settings}")
    said = words_of(offline_site.run("validate", code=1))
    assert said.count("site.yaml:") == said.count("site.yaml:5") == 1
    assert message in said


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"bootstrap": "slurm: {controller: head, nodes: {all: {cpus: 1, memory_mib: 1}}}"},
            "both Slurm and spool would hand out the GPUs of gpu01",
        ),
        (
            {"scheduling": "{controller: head, partitions: {p: {nodes: gpu01}}}"},
            "partitions are only supported for Slurm, and gpu01 is in spool",
        ),
        ({"scheduling": "tenants: {a: {nodes: gpu01, gpus: 1}}"}, "gpu01 is in neither Slurm nor Kubernetes"),
    ],
)
def test_its_scheduler_is_not_taken_for_slurm(offline_site, files, message):
    offline_site.write(site="name: pod1\nnodes: {head: {}, gpu01: {groups: gpu}}\n" + SPOOL, **files)
    assert message in words_of(offline_site.run("validate", code=1))


@pytest.mark.sshd
def test_a_disruptive_change_and_its_rollback_wait_for_the_job_of_its_scheduler(spool_site, node, packages, tmp_path):
    def waits_for_the_job(*command, was_changed):
        with spool_site.started(*command, "--yes") as process:
            output = []
            for line in process.stdout:
                output.append(line)
                if "job 7" in line and drain_reason(node):
                    break
            assert drain_reason(node).startswith("lifecycle run "), "".join(output)
            assert is_changed(node) is was_changed
            node.sh("rm /srv/queue/running/7")
            output.append(process.stdout.read())
            assert process.wait() == 0, "".join(output)
        assert (is_changed(node), drain_reason(node)) == (not was_changed, "")

    spool_site.write(day2=DISRUPTIVE, rollout="gates: [{name: canary, job: 'cp /srv/queue/nodes/gpu01 /srv/canary'}]")
    waits_for_the_job("apply", was_changed=False)
    assert node.sh("cat /srv/canary").strip() == "lifecycle run 1"

    # The run has stored its scheduler, with that scheduler's own settings.
    edit(spool_site.root / "inventory/site.yaml", SPOOL, "")
    spool_site.write(rollout="{}")
    shutil.move(packages, tmp_path / "uninstalled")
    missing = "the run used the scheduler spool, and no installed package provides it"
    assert missing in words_of(spool_site.run("rollback", "--yes", code=5))
    assert is_changed(node)
    shutil.move(tmp_path / "uninstalled", packages)
    node.sh("echo gpu01 > /srv/queue/running/7")
    waits_for_the_job("rollback", "1", was_changed=True)


@pytest.mark.sshd
def test_runs_and_rollback_work_while_site_yaml_names_a_scheduler_that_is_uninstalled(spool_site, node, packages):
    node.sh("rm /srv/queue/running/7")
    spool_site.write(day2=DISRUPTIVE).run("apply", "--yes", code=0)
    shutil.rmtree(packages)
    assert "going on without the scheduler spool" in words_of(spool_site.run("runs", "1", "--log", code=0))
    assert "no installed package provides the scheduler 'spool'" in words_of(spool_site.run("plan", code=1))
    missing = "site.yaml names the scheduler spool, and no installed package provides it"
    assert missing in words_of(spool_site.run("rollback", "--yes", code=5))
    assert is_changed(node)
    spool_site.run("rollback", "1", "--yes", "--skip-drain", code=0)
    assert not is_changed(node)


@pytest.mark.sshd
def test_its_scheduler_requeues_a_job_and_its_canary_can_fail_a_gate(spool_site, node):
    rollout = "{drain: {timeout: 1s, on_timeout: requeue}, gates: [{name: canary, job: exit 3}]}"
    assert "exit code 3" in words_of(spool_site.write(day2=DISRUPTIVE, rollout=rollout).run("apply", "--yes", code=3))
    assert node.sh("cd /srv/queue; echo running/* waiting/*").split() == ["running/*", "waiting/7"]
    assert (is_changed(node), drain_reason(node)) == (False, "")


@pytest.mark.sshd
def test_a_node_is_quarantined_in_its_scheduler(spool_site, node):
    node.sh("rm /srv/queue/running/7")
    spool_site.run("retire", "gpu01", "--yes", code=0)
    assert drain_reason(node).startswith("lifecycle retire")


@pytest.mark.sshd
def test_doctor_asks_its_scheduler(spool_site, node):
    assert "it lists its nodes and jobs" in words_of(spool_site.run("doctor"))
    node.sh("rm -r /srv/queue")
    assert "the queue on gpu01 cannot be used" in words_of(spool_site.run("doctor"))

"""Nodes that are out of service, through the real command. A script stands in for Slurm's node states."""

import pytest

pytestmark = pytest.mark.sshd
CONF = "/srv/app.conf"
DAY2 = f"storage: {{files: {{{CONF}: {{content: new, disruption: drain}}}}}}"
# A node is drained while /run/drained has its reason. With /run/dies, the controller is lost after its next update.
SCONTROL = r"""#!/bin/sh
test -e /run/dead && echo "slurm_load_node error: Unable to contact slurm controller (connect failure)" >&2 && exit 1
case "$*" in
*"show nodes") for node in s1 s2; do
    if test -e /run/drained/$node; then echo "NodeName=$node State=IDLE+DRAIN Reason=$(cat /run/drained/$node)"
    else echo "NodeName=$node State=IDLE"; fi; done ;;
*State=DRAIN*) echo "${4#Reason=}" > "/run/drained/${2#NodeName=}"; if test -e /run/dies; then touch /run/dead; fi ;;
*State=RESUME) rm "/run/drained/${2#NodeName=}" ;;
esac
"""


@pytest.fixture
def pair(network, site):
    """s1 is the controller too."""
    hosts = network.host(), network.host()
    hosts[0].write("/usr/local/bin/scontrol", SCONTROL)
    hosts[0].write("/usr/local/bin/squeue", "#!/bin/sh\n")
    hosts[0].sh("chmod +x /usr/local/bin/scontrol /usr/local/bin/squeue; mkdir /run/drained")
    site.manage(s1=hosts[0], s2=hosts[1]).write(day2=DAY2, rollout="budgets: {groups: {storage: 1}}")
    inventory = site.root / "inventory/site.yaml"
    inventory.write_text(inventory.read_text().replace("[gpu]", "[storage]"))
    return hosts


def with_scheduler(site):
    with (site.root / "inventory/site.yaml").open("a") as stream:
        stream.write("scheduler: {controller: s1, nodes: storage}\n")


def test_a_drained_node_uses_up_its_budget_in_the_plan_and_again_in_the_wave(pair, site):
    s1, s2 = pair
    with_scheduler(site)
    s1.write("/run/drained/s1", "bad disk")
    refusal = "the budget of group storage is 1, and s1 is out of service already"
    assert f"s2 cannot be changed: {refusal}" in site.run("apply", "--yes", code=1).err

    s1.sh("rm /run/drained/s1")
    site.run("apply", "--yes", "--limit", "s2", code=0)
    s1.write("/run/drained/s1", "bad disk")
    site.run("rollback", "--yes", code=0)
    assert not s2.exists(CONF)

    s1.sh("rm /run/drained/s1")
    gate = "{name: g, nodes: s1, when: before, run: 'test -e /run/mended || echo bad disk > /run/drained/s2'}"
    site.write(rollout=f"budgets: {{groups: {{storage: 1}}}}\ngates: [{gate}]")
    assert "s2 is out of service already" in site.run("apply", "--yes", "--limit", "s1", code=4).out
    assert (s1.exists(CONF), s1.sh("ls /run/drained")) == (False, "s2")
    s1.sh("mv /run/drained/s2 /run/mended")
    site.run("resume", "--yes", code=0)
    assert s1.exists(CONF)


def test_a_node_that_is_down_uses_up_its_budget_without_a_scheduler_and_outside_the_limit(pair, site):
    pair[0].sh("kill $(cat /run/sshd.pid)")
    assert "s1 is out of service already" in site.run("apply", "--yes", "--limit", "s2", code=1).err
    assert not pair[1].exists(CONF)


def test_an_error_after_a_drain_is_not_exit_code_1(pair, site):
    s1, _ = pair
    with_scheduler(site)
    s1.write("/run/dead", "")
    site.run("retire", "s2", "--yes", code=1)
    s1.sh("mv /run/dead /run/dies")
    retired = site.run("retire", "s2", "--yes", "--json", code=5)
    assert s1.sh("ls /run/drained") == "s2"
    assert retired.json["changed"] == {"drain": ["s2"]}
    assert "had begun to drain s2" in retired.err

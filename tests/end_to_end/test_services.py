import pytest

pytestmark = pytest.mark.lab
UNIT = """
gpu01:
  files:
    /etc/systemd/system/probe.service:
      content: |
        [Service]
        ExecStart=/bin/sh /etc/probe/run
        ExecReload=/bin/touch /run/probe-reloaded
        [Install]
        WantedBy=multi-user.target
    /etc/probe/run: {content: "exec sleep infinity", restart: probe}
    /etc/probe/tuning: {content: one, reload: probe.service}
  services: {probe: running}
"""
PID = "systemctl show --value -p MainPID probe"


def apply(lab, code=0):
    return lab.run("apply", "--yes", "--stage", "day2", code=code)


def test_a_service_is_started_reloaded_restarted_saved_from_a_bad_change_and_removed(lab):
    lab.append("day2", UNIT)
    apply(lab)
    assert lab.on("gpu01", "systemctl is-active probe; systemctl is-enabled probe").split() == ["active", "enabled"]
    first = lab.on("gpu01", PID)

    lab.edit("day2", "content: one", "content: two")
    apply(lab)
    assert lab.on("gpu01", f"test -e /run/probe-reloaded && {PID}") == first

    lab.edit("day2", "sleep infinity", "sleep 1d")
    apply(lab)
    assert lab.on("gpu01", PID) != first

    # systemd calls this a successful restart.
    lab.edit("day2", "exec sleep 1d", "sleep 0.5; exit 1")
    assert "probe: it did not stay up" in apply(lab, code=3).out
    assert lab.on("gpu01", "cat /etc/probe/run; echo; systemctl is-active probe").splitlines() == [
        "exec sleep 1d",
        "active",
    ]

    lab.reset_files()
    apply(lab)
    assert (
        lab.on("gpu01", "find /etc -name 'probe*' -path '*/etc/[ps]*'; systemctl show --value -p LoadState probe")
        == "not-found"
    )


@pytest.mark.soak
def test_a_service_dropped_before_its_package_is_stopped_and_the_package_then_goes_whole(lab):
    packages = lab.on("head", "dpkg-query -W")
    lab.append("day2", "head:\n  packages: {irqbalance: present}\n  services: {irqbalance: stopped}")
    apply(lab)
    assert not lab.succeeds("head", "systemctl is-enabled irqbalance")
    lab.edit("day2", "\n  services: {irqbalance: stopped}", "")
    apply(lab)
    lab.reset_files()
    lab.run("apply", "--yes", "--stage", "day2", "--force-delete", code=0)
    assert lab.on("head", "dpkg-query -W") == packages


def test_a_trigger_for_a_service_that_does_not_exist_is_refused(lab):
    lab.append("day2", "gpu02:\n  files:\n    /etc/typo: {content: x, restart: nosuch}")
    assert "there is no unit nosuch" in apply(lab, code=1).out
    assert not lab.succeeds("gpu02", "test -e /etc/typo")

import base64
import shutil
import subprocess

import pytest

from tests.stages.day2.declaring import Declaring

UNIT, COUNTERS = ("files", "/etc/systemd/system/dcgm.service"), ("files", "/etc/dcgm-exporter/lifecycle-dcgm.csv")


@pytest.fixture
def site(tmp_path):
    return Declaring(tmp_path)


def text(resource):
    return base64.b64decode(resource.payload["content"]).decode()


def test_by_default_it_runs_as_packaged_after_dcgm(site):
    document = site.document("dcgm_exporter: {dcgm: running}")
    assert document.keys() == {UNIT, ("services", "dcgm")}
    assert document["services", "dcgm"].fields == {"state": "running", "enabled": True}
    assert "\nExecStart=/usr/bin/dcgm-exporter --address=:9400 --collect-interval=30000\n" in text(document[UNIT])
    assert "\nAfter=nvidia-dcgm.service" in text(document[UNIT])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_takes_a_unit_with_every_setting(site):
    settings = "program: /bin/true, address: '::1', port: 9500, interval: 1.5s, hostengine: 'localhost:5555'"
    document = site.document(f"dcgm_exporter: {{dcgm: {{{settings}, counters: {{DCGM_FI_DEV_GPU_TEMP: gauge}}}}}}")
    flags = "--address=[::1]:9500 --collect-interval=1500 --remote-hostengine-info=localhost:5555"
    assert f"ExecStart=/bin/true {flags} --collectors={COUNTERS[1]}\n" in text(document[UNIT])
    assert text(document[COUNTERS]) == "DCGM_FI_DEV_GPU_TEMP, gauge, DCGM_FI_DEV_GPU_TEMP\n"
    assert all(("restart", "dcgm") in document[address].triggers for address in (UNIT, COUNTERS))
    (unit := site.root / "dcgm.service").write_text(text(document[UNIT]))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")


def test_a_counters_file_loses_what_the_exporter_would_choke_on(site):
    (site.root / "c.csv").write_bytes(b"\xef\xbb\xbf# Clocks, in MHz\r\n\r\nDCGM_FI_DEV_SM_CLOCK,  gauge, SM clock\r\n")
    document = site.document("dcgm_exporter: {dcgm: {counters_file: c.csv}}")
    assert text(document[COUNTERS]) == "# Clocks, in MHz\n\nDCGM_FI_DEV_SM_CLOCK,  gauge, SM clock\n"


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("port: 9400", "goes by its unit's name"),
        ("dcgm: {program: '/bin/sh -c x'}", "plain, absolute path"),
        ("dcgm: {address: 'fe80::1%n'}", "zone"),
        ("dcgm: {counters_file: c.csv}", "c.csv:2 is not a field"),
        ("dcgm: {counters_file: c.csv, counters: {DCGM_FI_DEV_GPU_TEMP: gauge}}", "exclude one another"),
    ],
)
def test_bad_settings_are_named(site, declared, cause):
    (site.root / "c.csv").write_text("DCGM_FI_DEV_SM_CLOCK, gauge, ok\nDCGM_FI_DEV_GPU_TEMP, gauge, hot, or not\n")
    assert cause in site.errors(f"dcgm_exporter: {{{declared}}}")

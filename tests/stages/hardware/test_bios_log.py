"""A failed BIOS change can be understood from the run's log."""

from tests.stages.hardware.bmcs import PASSWORD, LoopbackBmc, small_server
from tests.stages.hardware.test_bios_changes import FACTORY, declaring

SETUP_PASSWORD = "only-the-firmware-knows"


def test_the_log_shows_what_was_staged_each_boot_and_what_was_read_back(tmp_path):
    with LoopbackBmc(small_server(bios=FACTORY | {"SetupPassword": SETUP_PASSWORD})) as bmc:
        bmc.boot = lambda system: None
        site = declaring(tmp_path, bmc, "Cores: 8")
        site.run("apply", "--yes", code=3)
    log = site.run("runs", "1", "--log", code=0).out
    steps = [
        "n1: staged the BIOS values Cores=8; expected after the next boot: Cores=8",
        "n1: BIOS boot 1, through the BMC (power is On, the OS is unreachable)",
        "n1: read back the BIOS values Cores=4; still pending: Cores=8",
        "n1: the BIOS change failed: 1 s after the reboot, the BIOS has not taken Cores",
        "n1: staged the BIOS values Cores=4; expected after the next boot: (none)",
    ]
    assert sorted(steps, key=log.index) == steps
    assert SETUP_PASSWORD not in log
    assert PASSWORD not in log

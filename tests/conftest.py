import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from lifecycle.lab import api
from tests import postgres
from tests.old_python import old_python  # noqa: F401
from tests.old_python import unavailable_reason as _old_python_unavailable
from tests.postgres import database, postgres_server  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# `make test-qemu` names it, and nothing else collects it.
collect_ignore = ["qemu"]
pytest_plugins = ["tests.timing"]
pytest.register_assert_rewrite("tests.stages.fabric.nxos.intents")


def _sshd_unavailable():
    if os.geteuid() != 0:
        return "namespaces for the test's SSH servers need root"
    missing = [name for name in ("sshd", "sudo", "ssh-agent") if not shutil.which(name, path="/usr/sbin:/usr/bin:/bin")]
    return f"{', '.join(missing)} not installed" if missing else None


def _chromium_unavailable():
    return None if shutil.which("chromium") else "chromium is not installed"


def _prometheus_unavailable():
    found = shutil.which("prometheus") or Path(sys.executable).with_name("prometheus").exists()
    return None if found else "prometheus is not installed"


WITH_THE_LABS = (
    "tests/kinds/test_every_kind",
    *(f"tests/end_to_end/rollouts/test_{name}" for name in ("later_work", "random_operations", "whole_change")),
)
NEEDS = {
    "lab": api.unavailable_reason,
    "chromium": _chromium_unavailable,
    "old_python": _old_python_unavailable,
    "sshd": _sshd_unavailable,
    "postgres": postgres.unavailable_reason,
    "prometheus": _prometheus_unavailable,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not os.environ.get("LIFECYCLE_SOAK"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]
    for item in (each for each in items if "old_python" in getattr(each, "fixturenames", ())):
        item.add_marker(pytest.mark.old_python)
    for marker, unavailable in NEEDS.items():
        reason = unavailable()
        for item in items:
            if reason and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))
    # Two workers with about as much to do.
    for item in (each for each in items if not each.get_closest_marker("xdist_group")):
        is_with_the_labs = item.get_closest_marker("lab") or item.nodeid.startswith(WITH_THE_LABS)
        item.add_marker(pytest.mark.xdist_group("lab" if is_with_the_labs else "rest"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    needs_machine = any(item.get_closest_marker(marker) for marker in NEEDS)
    if report.skipped and needs_machine and os.environ.get("LIFECYCLE_NO_SKIPS"):
        report.outcome, report.longrepr = (
            "failed",
            f"LIFECYCLE_NO_SKIPS is set, and this was skipped: {report.longrepr}",
        )
    return report

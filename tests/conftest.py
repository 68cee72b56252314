import gc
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
pytest_plugins = ["tests.scheduling", "tests.timing"]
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


NEEDS = {
    "lab": api.unavailable_reason,
    "chromium": _chromium_unavailable,
    "old_python": _old_python_unavailable,
    "sshd": _sshd_unavailable,
    "postgres": postgres.unavailable_reason,
    "prometheus": _prometheus_unavailable,
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # As in the command itself: the default spends much of the time scanning objects that live to the end.
    gc.set_threshold(100_000)
    # The rewritten test modules are kept even where Python is set not to keep bytecode.
    was, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = was
        gc.freeze()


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

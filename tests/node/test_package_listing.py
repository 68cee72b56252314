"""The list of packages that is compared before and after every change."""

import json
import shutil
import subprocess

import pytest

from lifecycle.access.programs import Program
from lifecycle.node.packages import history, listing

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs dpkg")


def record(name, version="1", arch="amd64", status="install ok installed", more=""):
    about = "Maintainer: a\nDescription: b\n Package: not-one\n Version: 0\n"
    return f"Package: {name}\nStatus: {status}\nArchitecture: {arch}\nVersion: {version}\n{more}{about}\n"


@pytest.fixture
def database(tmp_path, monkeypatch):
    (tmp_path / "updates").mkdir()
    monkeypatch.setenv("DPKG_ADMINDIR", str(tmp_path))
    monkeypatch.setattr(listing, "os_family", lambda: "debian")
    monkeypatch.setattr(listing, "DPKG_STATUS", str(tmp_path / "status"))
    monkeypatch.setattr(listing, "DPKG_JOURNAL", str(tmp_path / "updates"))
    monkeypatch.setattr(listing, "DPKG_LOGS", (str(tmp_path / "dpkg.log"), str(tmp_path / "history.log")))
    (tmp_path / "status").write_text(
        record("dpkg")
        + record("data", "2:1.0-1", "all", "hold ok installed")
        + record("lib", more="Multi-Arch: same\n")
        + record("lib", arch="i386", more="Multi-Arch: same\n")
        + record("half", "3", status="install ok half-configured", more="Config-Version: 2\n")
        + record("removed", status="deinstall ok config-files")
        + "Package: wanted\nStatus: install ok not-installed\n\n"
    )
    return tmp_path


def test_the_status_file_is_read_as_dpkg_reads_it(database, monkeypatch):
    by_dpkg = history.list_with_dpkg([])[0]
    monkeypatch.delattr(history, "list_with_dpkg")
    assert listing.list_packages({})["items"] == by_dpkg == "data 2:1.0-1\ndpkg 1\nhalf 3\nlib 1\nlib:i386 1\n"


def test_a_change_that_is_only_in_the_journal_is_listed_with_its_author(database):
    stamp = listing.list_packages(None)["stamp"]
    assert listing.list_packages(stamp)["items"] is None
    (database / "updates/0000").write_text(record("data", "3:0", "all"))
    (database / "dpkg.log").write_text("2027-01-01 00:00:00 upgrade data:all 2:1.0-1 3:0\n")
    later = listing.list_packages(stamp)
    assert later["by_others"] == {"data": "dpkg"}
    assert later["items"] == listing.list_packages({})["items"]
    assert "data 3:0\n" in later["items"]


def test_the_first_list_needs_no_program_and_no_slow_import():
    script = Program.of(listing.list_packages).script("None")
    script += "import sys; loaded = list(sys.modules); import json; print(json.dumps(loaded))"
    loaded = json.loads(subprocess.check_output(["python3", "-I", "-S", "-"], input=script, text=True))
    assert not {"typing", "re", "subprocess"}.intersection(loaded)

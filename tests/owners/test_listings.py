"""Nodes with the same RPMs share one list. Each node here is a database of the real rpm."""

import asyncio
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from lifecycle.errors import TargetError
from lifecycle.node import probe
from lifecycle.node.packages import history, listing
from lifecycle.owners.listings import NodeListings

pytestmark = pytest.mark.skipif(not shutil.which("rpmbuild"), reason="needs rpm")


@pytest.fixture(scope="module")
def rpms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rpms")
    for name in ("a", "b"):
        spec = f"Name: {name}\nVersion: 1\nRelease: 1\nSummary: tiny\nLicense: MIT\n%description\n%files\n"
        (folder / "spec").write_text(spec)
        options = ["--quiet", "-bb", "--target", "noarch", "--define", f"_topdir {folder}"]
        subprocess.run(["rpmbuild", *options, folder / "spec"], env={"HOME": folder, "PATH": "/usr/bin"}, check=True)
    return folder / "RPMS/noarch"


class Fleet:
    def __init__(self, folder, rpms, monkeypatch):
        self._folder, self._rpms, self._monkeypatch = folder, rpms, monkeypatch
        self._listings = NodeListings(SimpleNamespace(connections=SimpleNamespace(ssh=self)), 60)
        self.listed_by_rpm, self.before_fetching = [], lambda _: None
        monkeypatch.setattr(listing, "os_family", lambda: "rhel")

    def install(self, node, *names):
        files = [self._rpms / f"{name}-1-1.noarch.rpm" for name in names]
        subprocess.run(["rpm", "--dbpath", self._folder / node, "--install", "--justdb", *files], check=True)

    def _ask(self, node, request):
        def rpm(argv):
            self.listed_by_rpm.append(node)
            return subprocess.check_output([*argv, "--dbpath", self._folder / node], text=True)

        self._monkeypatch.setattr(history, "output_of", rpm)
        self._monkeypatch.setattr(listing, "RPM_DATABASES", (str(self._folder / node),))
        return probe.list_resources(request)

    async def answer_of(self, node, _program, request, _timeout):
        await asyncio.sleep(0)
        self.before_fetching(node)
        return {"listing": self._ask(node, request["list"])}

    def packages(self, *nodes):
        async def names(node):
            found = await self._listings.listing_in(self._ask(node, self._listings.request_for(node)), node)
            return found.error or "".join(name for _, name in found.state)

        async def of_all():
            return await asyncio.gather(*map(names, nodes), return_exceptions=True)

        return asyncio.run(of_all())


@pytest.fixture
def fleet(tmp_path, rpms, monkeypatch):
    fleet = Fleet(tmp_path, rpms, monkeypatch)
    fleet.install("one", "a")
    fleet.install("two", "a")
    return fleet


def test_rpm_lists_once_for_each_set_of_packages_and_again_after_a_change(fleet):
    fleet.install("three", "a", "b")
    assert fleet.packages("one", "two", "three") == fleet.packages("one", "two", "three") == ["a", "a", "ab"]
    assert fleet.listed_by_rpm == ["one", "three"]
    fleet.install("two", "b")
    assert fleet.packages("one", "two", "three") == ["a", "ab", "ab"]


def test_a_node_that_changes_after_it_gave_its_digest_does_not_speak_for_the_others(fleet):
    fleet.before_fetching = lambda node: node == "one" and fleet.install(node, "b")
    assert fleet.packages("one", "two") == ["ab", "a"]


def test_a_node_that_fails_to_send_its_list_fails_alone(fleet):
    error = TargetError("gone")

    def fail(node):
        if node == "one":
            raise error

    fleet.before_fetching = fail
    assert fleet.packages("one", "two") == [error, "a"]


def test_a_database_in_another_format_is_listed_by_rpm_on_every_node(fleet, tmp_path):
    for node in ("one", "two"):
        (tmp_path / node / "Packages").write_text("Berkeley DB")
    assert (fleet.packages("one", "two"), fleet.listed_by_rpm) == (["a", "a"], ["one", "two"])

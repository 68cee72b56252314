"""Imaging methods, with one from an outside package that boots nodes through a stand-in for the network."""

import json
import re
import socket

import pytest

from lifecycle.errors import TargetError
from lifecycle.sdk.imaging_method import BootConfig, Booter, BootSupport, ImagingMethod
from lifecycle.stages.imaging.slots.booting import Method, choose_methods
from tests.hosts import PORT, Site, make_key, network  # noqa: F401
from tests.stages.hardware.bmcs import PASSWORD, USER, LoopbackBmc, site_with, small_server

PLUGIN = """
import contextlib, json, urllib.request
from lifecycle.access.power import power_on
from lifecycle.errors import TargetError
from lifecycle.sdk.imaging_method import Booter, BootSupport, ImagingMethod
from lifecycle.site.fields import Model

class Settings(Model):
    loader: str
    port: int = 69
    cabled: list[str] = []
    fails_to_start: bool = False

class NetworkBooter(Booter):
    def __init__(self, env, config):
        self.env, self.settings = env, config.settings

    def record(self, *call):
        with (self.env.site.root / "calls").open("a") as stream:
            print(json.dumps(call), file=stream)

    def check(self, nodes):
        yes, no = BootSupport(True, "it is cabled"), BootSupport(False, "it has no cable", "Plug it in.")
        return {node: yes if node in self.settings.cabled else no for node in nodes}

    @contextlib.contextmanager
    def running(self, nodes, urls):
        if self.settings.fails_to_start:
            raise TargetError("the port is taken")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(urls[self.settings.loader]) as answer:
            self.record("start", nodes, self.settings.port, answer.read().decode())
        try:
            yield
        finally:
            self.record("stop")

    def boot(self, nodes):
        self.record("boot", nodes)
        return self.env.connections.bmcs.each(nodes, lambda _, redfish: power_on(redfish))

    def clean_up(self, nodes):
        self.record("clean up", nodes)
        return dict.fromkeys(nodes)

METHOD = ImagingMethod("network boot", NetworkBooter, Settings, files=lambda config: [config.settings.loader])
"""
IMAGING = f"""\
images: {{v1: {{url: 'http://127.0.0.1/v1.ext4.zst', sha256: '{"ab" * 32}'}}}}
nodes: {{all: v1}}
deploy: {{url: 'http://127.0.0.1/deploy.iso', host_key: 'file:key.pub'}}
disk: /dev/sda
boot_within: 0.1s
"""
FIRST_IMAGE = ("apply", "--yes", "--allow-irreversible", "all", "--limit", "n1")


@pytest.fixture
def bmcs():
    with (
        LoopbackBmc(small_server(PowerState="Off", Name="S")) as first,
        LoopbackBmc(small_server(PowerState="Off", Name="S")) as second,
    ):
        yield first, second


@pytest.fixture
def packages(tmp_path):
    """A folder in which the outside package is installed."""
    metadata = tmp_path / "packages/lifecycle_netboot-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: lifecycle-netboot\nVersion: 1\n")
    entries = "[lifecycle.imaging_methods]\nnetboot = lifecycle_netboot:METHOD\nbroken = lifecycle_netboot:MISSING\n"
    (metadata / "entry_points.txt").write_text(entries)
    (metadata.parent / "lifecycle_netboot.py").write_text(PLUGIN)
    return str(metadata.parent)


@pytest.fixture
def site(tmp_path, bmcs, packages):
    made = site_with(tmp_path / "site", *bmcs)
    made.environment["PYTHONPATH"] = packages
    make_key(made.root / "key")
    (made.root / "loader.efi").write_text("a loader")
    return made


def declare(site, boot_within="0.1s", **settings):
    with socket.create_server(("127.0.0.1", 0)) as free:
        serve = {"address": "127.0.0.1", "port": free.getsockname()[1]}
    methods = {"virtual-media": None, "netboot": {"loader": "loader.efi", "port": 6969, "cabled": ["n1"]} | settings}
    site.write(
        imaging=f"{IMAGING.replace('0.1s', boot_within)}serve: {json.dumps(serve)}\nmethods: {json.dumps(methods)}\n"
    )


def calls(site):
    return [json.loads(line) for line in (site.root / "calls").read_text().splitlines()]


def test_errors_in_methods_and_their_settings_are_reported_at_their_line(site):
    methods = "methods:\n  pxe:\n  broken:\n  manual:\n    speed: 1\n  netboot:\n    loader: a\n    port: high\n"
    errors = site.write(imaging=IMAGING + methods).run("validate", code=1).text
    found = dict(re.findall(r"imaging\.yaml:(\d+): (.*)", errors))
    assert list(found) == ["7", "8", "10", "13"], errors
    assert "the imaging method 'pxe' is not installed" in found["7"]
    assert "from the package lifecycle-netboot, cannot be loaded" in found["8"]
    assert ("speed" in found["10"], "whole number" in found["13"]) == (True, True)
    site.write(imaging=IMAGING + "methods:\n  netboot: {loader: a.efi}\n")
    assert "imaging.yaml:7: nothing says where to serve a.efi" in site.run("validate", code=1).text


def test_the_plan_and_doctor_say_why_no_method_can_boot_a_node(site):
    declare(site)
    assert "its BMC has no virtual media; it has no cable; boot the deploy" in site.run("plan", code=2).out
    findings = site.run("doctor", "--json", code=2).json["findings"]
    methods = [finding for finding in findings if finding["check"] in ("virtual media", "network boot")]
    assert {(finding["target"], finding["check"]): finding["level"] for finding in methods} == {
        ("n1", "virtual media"): "note",
        ("n1", "network boot"): "ok",
        ("n2", "virtual media"): "problem",
        ("n2", "network boot"): "problem",
    }
    assert not (site.root / "calls").exists()


def test_a_node_that_does_not_come_up_is_cleaned_up_and_powered_off(site, bmcs):
    declare(site)
    assert "the deploy image did not come up within 0.1 s" in site.run(*FIRST_IMAGE, code=5).out
    assert calls(site) == [["start", ["n1"], 6969, "a loader"], ["boot", ["n1"]], ["stop"], ["clean up", ["n1"]]]
    assert [bmc.resets for bmc in bmcs] == [["On", "ForceOff"], []]


@pytest.mark.sshd
def test_nothing_is_written_if_the_deploy_image_answers_from_another_server(network, tmp_path, packages):  # noqa: F811
    host, site = network.host(), Site(network, tmp_path, PYTHONPATH=packages, BMC_PASSWORD=PASSWORD)
    site.put("key.pub", host.key)
    site.put("loader.efi", "a loader")
    with network.inside(lambda: LoopbackBmc(small_server(PowerState="Off", Name="S"))) as bmc:
        node = {"address": host.address, "bmc": {"url": bmc.url, "user": USER, "password": "env:BMC_PASSWORD"}}
        ssh = {"user": "root", "port": PORT, "key": "keys/id_ed25519"}
        declare(site.write(site=json.dumps({"name": "x", "ssh": ssh, "nodes": {"n1": node}})), boot_within="1m")
        report = " ".join(site.run(*FIRST_IMAGE, code=5).out.split())
    assert re.search("the server at its address has .*, and its BMC's has .*; nothing was written", report), report
    log = site.run("runs", "1", "--log", code=0).out
    assert ("n1: wait for the deploy image -> booted" in log, "playbook imaging.yaml" in log) == (True, False)
    assert ("asks the image server for loader.efi" in log, "/loader.efi" in log) == (True, False)
    assert ([call[0] for call in calls(site)], bmc.resets) == (
        ["start", "boot", "stop", "clean up"],
        ["On", "ForceOff"],
    )


def test_no_node_is_started_if_the_methods_services_are_not(site, bmcs):
    declare(site, fails_to_start=True)
    assert "the port is taken" in site.run(*FIRST_IMAGE, code=5).out
    assert (calls(site), bmcs[0].resets) == ([["clean up", ["n1"]]], [])


def test_a_site_can_say_that_its_nodes_are_booted_by_hand(site):
    site.write(imaging=IMAGING + "methods: manual")
    assert "`methods` has `manual`; boot the deploy image on it by hand" in site.run("plan", code=2).out


def test_a_node_for_which_a_method_has_no_answer_is_not_passed_on():
    class Answering(Booter):
        def __init__(self, _, config):
            self.answers = config.settings

        def check(self, nodes):
            return self.answers

        boot = check

    yes, no, nodes = BootSupport(True, "yes"), BootSupport(False, "no"), ("silent", "forgotten", "unfit")
    first, second = (
        Method(None, ImagingMethod("test", Answering), BootConfig(answers))
        for answers in ({"silent": TargetError("timed out"), "unfit": no}, dict.fromkeys(nodes, yes))
    )
    chosen = choose_methods([first, second], nodes)
    assert (str(chosen["silent"]), chosen["unfit"]) == ("timed out", second)
    assert "gave no answer" in str(chosen["forgotten"])
    assert "gave no answer" in str(first.boot(["forgotten"])["forgotten"])

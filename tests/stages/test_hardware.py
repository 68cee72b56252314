import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from lifecycle.access.transport import Completed
from lifecycle.errors import TargetError
from lifecycle.stages.hardware.gpus import parse_gpus
from tests.commands import SiteFolder

DEVICES = Path(os.environ.get("LIFECYCLE_DEVICE_DATA", "unset"))
EXPECTED = (
    json.loads((DEVICES / "expected.json").read_text()) if DEVICES.is_dir() else {"redfish": {}, "nvidia-smi": {}}
)
PROFILE = "profiles: {p: {nodes: all, model: G2, cpus: 2, memory_gib: 512, gpus: 2, gpu_model: X1, bios_version: 1.10}}"


def link(path):
    return {"@odata.id": f"/redfish/v1/{path}"}


def server(**host):
    """A baseboard listed before the host, GPUs over two overlapping pages, an FPGA and an empty socket."""
    gpu = {"ProcessorType": "GPU", "Model": "X1 ", "Status": {"Health": "OK"}}
    resources = {
        "": {"Id": "Root", "Name": "Root", "Systems": link("Systems")},
        "Systems": {"Members": [link("Systems/Board"), link("Systems/Host")]},
        "Systems/Board": {"Model": "Board", "Processors": link("P"), "MemorySummary": {"TotalSystemMemoryGiB": 160}},
        "Systems/Host": {
            "Model": "G2",
            "BiosVersion": "1.10",
            "Boot": {},
            "PowerState": "Off",
            "Status": {"Health": "OK"},
            "ProcessorSummary": {"Count": 2},
            "MemorySummary": {"TotalSystemMemoryGiB": 512.0},
        }
        | host,
        "P": {"Members": [link("P/0"), link("P/fpga")], "Members@odata.nextLink": "/redfish/v1/P2"},
        "P2": {"Members": [link("P/0"), link("P/1"), link("P/2")]},
        "P/0": gpu,
        "P/1": gpu,
        "P/2": gpu | {"Status": {"State": "Absent"}},
        "P/fpga": {"ProcessorType": "FPGA"},
    }
    return {f"/redfish/v1/{path}": body for path, body in resources.items()}


@contextlib.contextmanager
def site_with_bmc(folder, resources):
    by_path = {path.lower().rstrip("/"): body for path, body in resources.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = by_path.get(self.path.lower().rstrip("/"))
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps(body or {}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as bmc:
        threading.Thread(target=bmc.serve_forever, daemon=True).start()
        login = {"url": f"http://127.0.0.1:{bmc.server_port}", "user": "admin", "password": "env:BMC_PASSWORD"}
        node = {"address": "127.0.0.1", "ssh": {"port": 1}, "bmc": login}
        try:
            yield SiteFolder(folder, BMC_PASSWORD="open sesame", HOME=str(folder)).write(
                site=json.dumps({"name": "x", "nodes": {"n1": node}})
            )
        finally:
            bmc.shutdown()


def test_a_server_that_matches_its_profile_is_in_sync(tmp_path):
    with site_with_bmc(tmp_path, server()) as site:
        assert site.write(hardware=PROFILE).run("drift", "--json", code=0).statuses() == {"n1": "in_sync"}


def test_every_fault_is_named_and_none_is_ever_pending(tmp_path):
    faulty = server(
        BiosVersion="1.1", Status={"Health": "OK", "HealthRollup": "Critical"}, ProcessorSummary={"Count": 1}
    )
    with site_with_bmc(tmp_path, faulty) as site:
        ran = site.write(hardware=PROFILE).run("apply", "--yes", "--json", code=2)
    assert [(path[1:], cause) for _, _, path, cause in ran.differences()] == [
        (("cpus", "count"), "drift"),
        (("system", "bios_version"), "drift"),
        (("system", "health"), "drift"),
    ]


def test_what_the_bmc_does_not_report_is_unknown_and_not_zero(tmp_path):
    with site_with_bmc(tmp_path, server(MemorySummary=None)) as site:
        (result,) = site.write(hardware=PROFILE).run("drift", "--json", code=2).json["results"]
    assert (result["status"], result["differences"]) == ("unknown", [])
    assert result["reason"] == "server memory: the BMC reports no gib"


def test_facts_need_no_stage_file_and_text_from_a_device_cannot_steer_the_terminal(tmp_path):
    with site_with_bmc(tmp_path, server(Model="[red]G2\x1b[2J")) as site:
        assert r"[red]G2\x1b[2J" in site.run("facts", code=0).out
        facts = site.run("facts", "--json", code=0).json["results"][0]["facts"]
    assert (facts["serial"], facts["gpu_driver"], facts["gpu_devices"], len(facts["gpus"])) == (None, None, None, 2)


def test_firmware_is_compared_by_what_runs_and_not_by_what_is_each_servers_own(tmp_path):
    def with_firmware(own, bmc):
        parts = [
            {"Id": f"Installed-{bmc}", "Name": "iDRAC", "Version": bmc},
            {"Id": "Previous-1", "Name": "iDRAC", "Version": f"0.{own}"},
            {"Id": "N", "Name": f"Adapter - 00:0{own}", "Version": "24.40"},
            {"Id": "G", "Name": "Node image", "Version": f"0004:4bff:fedc:def{own}"},
        ]
        resources = server() | {f"/redfish/v1/F/{number}": each for number, each in enumerate(parts)}
        resources["/redfish/v1/"]["UpdateService"] = link("U")
        members = [link(f"F/{number}") for number in range(len(parts))]
        return resources | {"/redfish/v1/U": {"FirmwareInventory": link("F")}, "/redfish/v1/F": {"Members": members}}

    nodes = {}
    with contextlib.ExitStack() as servers:
        for number, bmc in enumerate(["7.0", "6.1", "7.0"], 1):
            site = servers.enter_context(site_with_bmc(tmp_path, with_firmware(number, bmc)))
            node = json.loads((tmp_path / "inventory/site.yaml").read_text())["nodes"]["n1"]
            nodes[f"n{number}"] = node | {"address": f"127.0.0.{number}"}
        report = site.write(site=json.dumps({"name": "x", "nodes": nodes})).run("drift", "--outliers", "--json", code=2)
    assert [(each["folded"], each["path"], each["usual"]) for each in report.json["outliers"]] == [
        ("n2", ["firmware", "iDRAC"], "7.0")
    ]


@pytest.mark.parametrize("capture", EXPECTED["redfish"])
def test_captures_of_real_bmcs_give_the_hosts_facts(tmp_path, capture):
    expected = EXPECTED["redfish"][capture]
    with site_with_bmc(tmp_path, json.loads((DEVICES / capture).read_text())) as site:
        facts = site.run("facts", "--json").json["results"][0]["facts"]
    for name in ("model", "serial", "bios_version"):
        assert facts[name] == ((expected["systems"][0][name] or "").strip() or None)
    if "ProcessorType GPU" in (expected["gpu_count_from"] or ""):
        assert len(facts["gpus"]) == expected["gpu_count"]


@pytest.mark.parametrize("capture", EXPECTED["nvidia-smi"])
def test_captures_of_nvidia_smi_give_the_driver_and_the_devices(capture):
    expected = EXPECTED["nvidia-smi"][capture]
    driver, devices = parse_gpus(Completed(0, (DEVICES / capture).read_text(), ""))
    assert (driver, len(devices)) == (expected["driver"], expected["gpu_count"])


def test_a_broken_driver_is_an_error_and_a_missing_one_is_not():
    assert parse_gpus(Completed(127, "", "timeout: failed to run command")) == (None, None)
    with pytest.raises(TargetError, match="version mismatch"):
        parse_gpus(Completed(18, "Failed to initialize NVML: Driver/library version mismatch\n", ""))
    with pytest.raises(TargetError, match="did not finish"):
        parse_gpus(Completed(124, "", ""))

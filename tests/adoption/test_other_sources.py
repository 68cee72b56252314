"""Nornir's inventories, CSV files and NetBox."""

import contextlib
import csv
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from nornir.plugins.inventory.simple import SimpleInventory

from lifecycle.adoption.netbox import read_netbox
from lifecycle.errors import LifecycleError
from lifecycle.host import http
from lifecycle.stages.fabric.topology import build_topology

NODES = "name,address,rack,groups\ngpu01,192.0.2.11,r1,gpu\ngpu02,192.0.2.12,r1,gpu\n"


def test_nornirs_tutorial_inventory_comes_in_and_goes_out(importer, samples):
    folder = samples / "nornir"
    theirs = SimpleInventory(*(str(folder / f"{stem}.yaml") for stem in ("hosts", "groups", "defaults"))).load()
    site = importer(folder / "hosts.yaml", keep=["*"])
    assert {name: set(each.groups) for name, each in site.devices.items()} == {
        name: {group.name for group in host.extended_groups()} for name, host in theirs.hosts.items()
    }
    assert (len(site.nodes), site.switches["spine00.cmh"].platform, site.nodes["host2.cmh"].ssh.port) == (
        4,
        "eos",
        2202,
    )
    assert "REDACTED" not in importer.written()
    assert "runs junos, for which there is no driver" in importer.notes

    out = importer.folder / "out"
    importer.site.run("export", "--format", "nornir", "--out", str(out), code=0)
    ours = SimpleInventory(*(str(out / f"{stem}.yaml") for stem in ("hosts", "groups", "defaults"))).load()
    assert {name: host.extended_data() for name, host in ours.hosts.items()} == {
        name: host.extended_data() for name, host in theirs.hosts.items()
    }


def test_nornir_by_its_configuration_and_with_a_group_that_is_missing(importer):
    hosts = importer.put("inv/h.yml", "a: {hostname: 192.0.2.1, groups: [gpu], password: hunter2}".encode("utf-16"))
    config = importer.put("config.yaml", "inventory: {options: {host_file: inv/h.yml, group_file: inv/g.yml}}")
    with pytest.raises(LifecycleError, match=r"the group 'gpu' is not in a groups\.yaml"):
        importer(hosts)
    importer.put("inv/g.yml", "gpu: {username: ops}")
    site = importer(config)
    assert (site.select("gpu"), site.ssh.user, "hunter2" in importer.written()) == (["a"], "ops", False)


def test_a_real_list_of_devices_with_its_cables(importer, samples):
    files = [samples / f"cabling/sonic-lab-{kind}.csv" for kind in ("devices", "links")]
    devices, links = (list(csv.DictReader(file.read_text().splitlines())) for file in files)
    site = importer(*files)
    assert {name: each.address for name, each in (site.devices | site.others).items()} == {
        row["Hostname"]: row["ManagementIp"].partition("/")[0] for row in devices
    }
    assert ("str-acs-serv-01" in site.nodes, "pdu-1" in site.others) == (True, True)
    kept = list(csv.reader(importer.site.path("cables.csv").read_text().splitlines()))[1:]
    assert {tuple(row) for row in kept} == {tuple(row.values())[:4] for row in links}


@pytest.mark.parametrize(
    "content",
    [
        NODES,
        NODES.replace("\n", "\r\n").encode("utf-8-sig"),
        NODES.replace(",", "\t").encode("utf-16"),
        "sep=;\nPod 1 servers;;;\n\n"
        + NODES.upper().replace("GPU", "gpu").replace("R1", "r1").replace(",", ";")
        + ";;;\n",
        "Devices\nHost Name,Management IP,Rack,Tags,Größe\ngpu[01-02],192.0.2.[11-12],r1,gpu,1\n".encode("cp1252"),
    ],
    ids=range(5),
)
def test_a_list_of_nodes_however_it_was_saved(importer, content):
    site = importer(importer.put("nodes.csv", content))
    assert [(name, each.address, each.rack, each.groups) for name, each in site.nodes.items()] == [
        ("gpu01", "192.0.2.11", "r1", ["gpu"]),
        ("gpu02", "192.0.2.12", "r1", ["gpu"]),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gpu01,192.0.2.11\n", "no row is a header"),
        ("name,ip\n", "no row under the header"),
        (NODES + "gpu01,192.0.2.13,r1,gpu\n", ":4: gpu01 is listed with other values on line 2"),
        (NODES + ",192.0.2.13,r1,gpu\n", ":4: this row names no device"),
        (NODES + "gpu03,192.000.002.013,r1,gpu\n", ":4: the address of gpu03"),
        (NODES + "gpu03,192.0.2.13,r1,gpu,big\n", ":4: this row has 5 cells"),
        (NODES + "gpu[1-99999999],,,\n", ":4: the range stands for more than"),
        ("name,ip,address\na,192.0.2.1,192.0.2.2\n", "mean the same"),
    ],
    ids=range(8),
)
def test_a_bad_list_is_refused_with_its_line(importer, content, message):
    with pytest.raises(LifecycleError, match=message):
        importer(importer.put("nodes.csv", content))


def test_sources_add_up_key_by_key(importer):
    first = importer.put("a.csv", "name,user,rack\ngpu01,ops,r1")
    site = importer(first, importer.put("b.csv", "name,user,port\ngpu01,root,2222"))
    assert (site.ssh.user, site.ssh.port, site.nodes["gpu01"].rack) == ("ops", 2222, "r1")
    assert importer.notes.splitlines() == [
        "gpu01: the sources differ in its login user, and the first one counts",
        "gpu01: taken for a node, which is a guess, as no role or system is stated",
    ]


def test_racks_whose_names_are_not_valid_stay_apart(importer):
    site = importer(importer.put("nodes.csv", "name,rack\na,Reihe Ä\nb,Reihe Ö\nc,Reihe Ä"))
    assert [node.rack for node in site.nodes.values()] == ["Reihe_", "Reihe__rack", "Reihe_"]
    assert "the rack 'Reihe Ö' is named Reihe__rack" in importer.notes


def test_bmcs_share_a_variable_where_they_share_a_password(importer):
    rows = "a,192.0.2.1,hunter2\nb,192.0.2.2,hunter3\nc,192.0.2.3,hunter2\nd,192.0.2.4,cmd:hunter4"
    site = importer(importer.put("nodes.csv", f"node,BMC IP,BMC password\n{rows}"))
    assert [node.bmc.password.removeprefix("env:BMC_PASSWORD") for node in site.nodes.values()] == ["", "_2", "", "_3"]
    assert "hunter" not in importer.written() + importer.notes


def test_cables_added_to_a_site_become_its_fabric(importer):
    importer(
        importer.put("nodes.csv", "name,role,platform\ngpu1,,\nleaf1,leaf,cumulus\nspine1,spine,cumulus\npdu1,PDU,")
    )
    rows = "GPU1.example.com,ens1,leaf1,swp1\nleaf1,swp9,spine1,swp1\nspine1,swp1,leaf1,swp9\npdu1,=1+1,gpu1,psu"
    site = importer(importer.put("cables.csv", f"From,From Port,To,To Port\n{rows}"))
    assert [(*link.a[:2], *link.b[:2]) for link in build_topology(site).links] == [
        ("leaf1", "swp1", "gpu1", "ens1"),
        ("leaf1", "swp9", "spine1", "swp1"),
    ]
    assert "pdu1,'=1+1,gpu1,psu" in importer.site.path("cables.csv").read_text()


def test_netboxs_saved_pages(importer, samples):
    site = importer(*sorted((samples / "netbox").iterdir()))
    devices = json.loads((samples / "netbox/devices.json").read_text())["results"]
    assert (site.devices | site.others).keys() == {device["name"] for device in devices}
    assert (site.switches["test1-leaf2"].rack, site.others["test1-core1"].address) == ("A1R2", "10.0.254.1")
    assert "NetBox counts 221 interfaces, and the pages hold only 71" in importer.notes
    assert "test1-core1,et-0/0/0,test1-spine1,et-0/1/0" in importer.site.path("cables.csv").read_text()


@contextlib.contextmanager
def netbox(records, page_size):
    """A stand-in, whose links name another server, as they do behind a proxy."""
    asked = []

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            asked.append(query := parse_qs(url.query))
            found, start = records[url.path.split("/")[-2]], int(query.get("offset", ["0"])[0])
            following = f"http://netbox.invalid{url.path}?offset={start + page_size}"
            page = {"count": len(found), "next": following if start + page_size < len(found) else None}
            is_let_in = self.headers["Authorization"] == "Token hunter2"
            self.send_response(200 if is_let_in else 403)
            self.end_headers()
            self.wfile.write(json.dumps(page | {"results": found[start : start + page_size]}).encode() * is_let_in)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def test_netbox_page_by_page(importer):
    def device(number, name, role, **more):
        nested = {
            "device_type": {"model": "any"},
            "role": {"slug": role},
            "status": {"value": "active", "label": "Active"},
        }
        return {"id": number, "name": name, "primary_ip": {"address": f"192.0.2.{number}/24"}} | nested | more

    def interface(number):
        far = {"name": f"swp{number}", "device": {"name": "leaf1"}}
        ends = {"connected_endpoints": [far], "connected_endpoints_type": "dcim.interface"}
        return {"id": number, "name": "ens1", "device": {"name": f"gpu{number}"}, "mgmt_only": False} | ends

    devices = [device(n, f"gpu{n}", "gpu", oob_ip={"address": f"198.51.100.{n}/24"}) for n in range(1, 6)]
    devices += [device(6, "leaf1", "leaf", platform={"slug": "cumulus-linux"})]
    devices += [device(7, "old", "gpu", status={"value": "offline", "label": "Offline"})]
    with netbox({"devices": devices, "interfaces": list(map(interface, range(1, 6)))}, 2) as (url, asked):
        importer.site.environment = {"NETBOX_TOKEN": "wrong", "TOKEN": "hunter2", "NO_PROXY": "*", "no_proxy": "*"}
        assert "status 403; give a token" in importer.site.run("import", url, code=1).err
        ran = importer.site.run("import", f"{url}/api/", "--token", "env:TOKEN", "--filter", "site=pod1", code=0)
    site = importer.site.load()
    assert (site.select("gpu"), list(site.others)) == ([f"gpu{n}" for n in range(1, 6)], ["old"])
    assert (site.nodes["gpu5"].bmc.url, len(build_topology(site).links)) == ("https://198.51.100.5", 5)
    assert (asked[1]["site"], len(asked)) == (["pod1"], 1 + 4 + 3)
    assert "hunter2" not in ran.text + importer.written()


@pytest.fixture
def netbox_answers(monkeypatch):
    """Gives these answers in turn, the last one for ever, and returns the requests that were made."""

    def install(*answers):
        requests = []

        def request(method, url, headers, timeout):
            requests.append((url, headers["Authorization"]))
            status, answer_headers, body = answers[min(len(requests), len(answers)) - 1]
            return http.Response(status, answer_headers, json.dumps(body).encode())

        monkeypatch.setattr(http, "request", request)
        return requests

    return install


def test_netbox_gets_a_v2_token_as_bearer_and_a_redirect_takes_it_to_no_other_server(netbox_answers):
    redirect = (302, {"Location": "https://other.invalid/netbox/api/dcim/devices/"}, None)
    requests = netbox_answers(redirect, (200, {}, {"count": 0, "results": []}))
    with pytest.raises(LifecycleError, match="has no such device"):
        read_netbox("http://127.0.0.1:1", "nbt_key.secret", {"tag": ["a", "b"]})
    assert requests == [
        ("http://127.0.0.1:1/api/dcim/devices/?limit=250&tag=a&tag=b", "Bearer nbt_key.secret"),
        ("http://127.0.0.1:1/netbox/api/dcim/devices/", "Bearer nbt_key.secret"),
    ]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((301, {"Location": "https://127.0.0.1/"}, None), "redirects lead in a circle"),
        ((200, {}, {"count": 1, "results": [], "next": "/again"}), "pages lead in a circle"),
        ((200, {}, "<html>"), "does not answer as NetBox would"),
        ((200, {}, {"count": 1, "results": [{"id": 1}]}), "does not answer as NetBox would"),
        ((400, {"Content-Type": "application/json"}, {"site": "unknown"}), 'status 400 {"site": "unknown"}$'),
    ],
)
def test_a_bad_answer_from_netbox_is_explained(netbox_answers, answer, message):
    netbox_answers(answer)
    with pytest.raises(LifecycleError, match=message):
        read_netbox("http://127.0.0.1:1", "token", {})

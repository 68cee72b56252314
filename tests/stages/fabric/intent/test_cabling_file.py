"""Cabling from a CSV file, as people save it."""

import re

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.serve.watched_site import WatchedSite

HEADER = "a_device,a_port,b_device,b_port\n"
ROWS = """\
leaf1,Ethernet1/7,gpu1,rail0
leaf2,Ethernet1/9/2,gpu1,rail1
leaf1,Ethernet1/9,spine1,Ethernet1/1
leaf1,Ethernet1/10,spine1,Ethernet1/2
leaf2,Ethernet1/49,spine1,Ethernet1/3
"""
PLAIN = HEADER + ROWS
CABLES = ROWS.replace(",", " ").splitlines()
DEVICES = {"nodes": "gpu1", "spines": "spine1"}


def columns(header, *order):
    rows = (row.split(",") for row in ROWS.splitlines())
    return (
        header
        + "\n"
        + "".join(",".join(row[each] if each in range(4) else each for each in order) + "\n" for row in rows)
    )


SAVED = {
    "Excel's UTF-8": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "semicolons": "sep=;\n" + PLAIN.replace(",", ";"),
    "an old Mac": PLAIN.replace("\n", "\r"),
    "a legacy encoding": columns("From,From port,To,To port,Länge", 0, 1, 2, 3, "grün").encode("cp1252"),
    "a title and blank rows": "Hall 2, as built\n,,,\n\n" + PLAIN.replace("\n", "\n,,,\n\n") + "# checked\n",
    "quotes and spaces": re.sub(r"[^,\n]+", r' "\g<0>" ', PLAIN),
    "capitals": PLAIN.upper(),
    "short ports": PLAIN.replace("Ethernet", "Eth"),
    "spaced ports": PLAIN.replace("Ethernet", "ethernet "),
    "bare numbers": PLAIN.replace("Ethernet1/7", "7").replace("Ethernet1/49", "49.0"),
    "domains": PLAIN.replace("gpu1", "gpu1.example.com"),
    "the other end first": columns("Source,Source Port,Destination,Destination Port", 2, 3, 0, 1),
    "ports after devices": columns("Switch,Host,Host NIC,SwitchPort", 0, 2, 3, 1),
    "other columns": columns("#,Device A,Termination A,Device B,Termination B,Port speed", "1", 0, 1, 2, 3, "400G"),
    "a note of two lines": columns("device,port,device,port,note", 0, 1, 2, 3, '"first, and\nsecond"'),
    "rows in another order": HEADER + "".join(reversed(ROWS.splitlines(keepends=True))),
    "a cable from both ends": PLAIN + HEADER + "spine1,e1/3,leaf2,e1/49\n",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_gives_the_same_plan_however_it_was_saved(site, way):
    assert site.with_cabling(SAVED[way], **DEVICES).cables() == CABLES
    assert [(link.rail, link.b.ip) for link in site.topology().links] == [
        *((0, "10.128.0.1"), (1, "10.129.0.1"), (None, "10.144.0.0"), (None, "10.144.0.128"), (None, "10.144.1.0"))
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("laef1,Ethernet1/2,spine1,Ethernet1/8", "Did you mean 'leaf1'?"),
        ("leaf1,Eth1/7,spine1,Ethernet1/8", "leaf1 Ethernet1/7 already leads to gpu1 rail0 on line 2"),
        ("leaf1,Ethernet1/2,leaf2,Ethernet1/2", "joins the leaf leaf1 to the leaf leaf2"),
        ("head,rail0,spine1,Ethernet1/8", "joins the node head to the spine spine1"),
        ("leaf1,Ethernet1/2,head,eth0", "head has no port 'eth0', but rail0, rail1"),
        ("leaf1,mgmt0,spine1,Ethernet1/8", "'mgmt0' is not a front port of leaf1"),
        ("leaf1,02-Jan,spine1,Ethernet1/8", "'02-Jan' is not a front port"),
        ("leaf1,Ethernet1/2 1,spine1,Ethernet1/8", "is not a front port"),
        ('leaf1,"Ethernet1/2\nreload",spine1,Ethernet1/8', "is not a front port"),
        (",Ethernet1/2,spine1,Ethernet1/8", "a device or a port is missing"),
        ("leaf1,Ethernet1/2,spine1,Ethernet1/8,red", "5 cells"),
        ('leaf1,Ethernet1/2,spine1,"Ethernet1/8\nleaf1,Ethernet1/3,spine1,Ethernet1/9', "quote is not closed"),
    ],
)
def test_a_bad_row_is_named_by_its_line(site, row, cause):
    site.with_cabling(f"{PLAIN}\n{row}\n", **DEVICES).expect(("cabling.csv:8", cause))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no row names a device and a port"),
        ("leaf1,port1,spine1,port1\n" + ROWS, "no row names a device and a port"),
        (b"PK\x03\x04\x00\xff\xfe", "Save it as CSV"),
        (HEADER, "no cables"),
        (PLAIN.replace("leaf2,Ethernet1/9/2,gpu1,rail1\n", ""), "gpu1 has no cable on rail1"),
        (PLAIN.replace("leaf2,Ethernet1/49,spine1,Ethernet1/3\n", ""), "leaf2 has no cable to another switch"),
        (columns("From,From port,To,To port,IP", 0, 1, 2, 3, ""), "whose address the column 'IP' holds"),
    ],
)
def test_a_file_that_is_not_whole_is_refused(site, content, cause):
    site.with_cabling(content, **DEVICES).expect(("cabling.csv:1", cause))


def test_all_bad_rows_are_reported_at_once_up_to_a_limit(site):
    errors = site.with_cabling(PLAIN + "x,1,y,2\n" * 5000, **DEVICES).errors()
    assert len(errors) == 51
    assert errors[-1].startswith("cabling.csv:57: there are more errors")


def test_the_file_and_fabric_yaml_must_agree(site):
    site.with_cabling(PLAIN, "rails: 2\nuplinks: 2", **DEVICES).expect(("fabric.yaml:3", "for generated cabling"))
    site.with_cabling(PLAIN, "rails: 2\nnodes: head", **DEVICES).expect(
        ("cabling.csv:1", "head has no cable"), ("fabric.yaml:3", "gpu1 is in inventory/cabling.csv")
    )
    site.declare("cabling: cables.csv").expect(("fabric.yaml:1", "cannot read cables.csv"))


def test_addresses_in_the_file_count_as_stated_and_need_no_numbers(site):
    header = "Switch,Switch port,Switch IP,Peer,Peer port,Peer IP\n"
    rows = "west,1,,north,1,172.17.0.0/31\neast,1,172.17.0.2,north,2,{}\nwest,2,,big,rail0,10.128.5.5\n"
    stated = 'devices: {"west,east": {asn: [7, 8], loopback: "172.16.0.[1-2]"}}'
    devices = {"nodes": "big", "leaves": ["west", "east"], "spines": "north"}
    links = site.with_cabling(header + rows.format(""), stated, **devices).topology().links
    assert [(a.ip, b.ip) for a, b, _ in links] == [
        *(("10.128.5.4", "10.128.5.5"), ("172.17.0.1", "172.17.0.0"), ("172.17.0.2", "172.17.0.3"))
    ]
    site.with_cabling(header + rows.format("172.17.0.4"), stated, **devices).expect(("cabling.csv:3", "of a /31"))
    site.with_cabling(header + rows.format("").replace("0.2", "0.1"), stated, **devices).expect(
        ("cabling.csv:3", "both have 172.17.0.0")
    )


def test_a_server_notices_a_change_to_the_file_wherever_it_is(site):
    (path := site.root / "cables.csv").write_text(PLAIN)
    watched = WatchedSite(site.declare("{cabling: cables.csv, rails: 2}", **DEVICES).root, installed_stages())
    try:
        assert not any(watched.has_changed() for _ in range(2))
        path.write_text(PLAIN.replace("1/7", "1/17"))
        assert any(watched.has_changed() for _ in range(2))
    finally:
        watched.close()

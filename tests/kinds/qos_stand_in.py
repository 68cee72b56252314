#!/usr/bin/python3
"""Stands in for mlnx_qos or dcb, by the name that it is run as. Its NICs forget their settings at a boot."""

import json
import sys
from optparse import OptionParser
from pathlib import Path


def mlnx_qos(nic, options):
    if options.trust and options.dscp2prio:
        sys.exit(1)
    if options.pfc:
        nic["pfc"] = [flag == "1" for flag in options.pfc.split(",")]
    if options.trust == "pcp":
        nic["map"] = []
    elif options.trust == "dscp" and not nic["map"]:
        nic["map"] = [[dscp, dscp // 8] for dscp in range(64)]
    if options.dscp2prio:
        action, *numbers = options.dscp2prio.split(",")
        pair = list(map(int, numbers))
        if action == "set":
            nic["map"] = [other for other in nic["map"] if other[0] != pair[0]] + [pair]
        else:
            nic["map"].remove(pair)
    print("DCBX mode:", nic.get("dcbx", "OS"), "controlled")
    print("Priority trust state:", "dscp\ndscp2prio mapping:" if nic["map"] else "pcp")
    for priority in range(8):
        listed = [f"{dscp:02}," for dscp, mapped in reversed(nic["map"]) if mapped == priority]
        for start in range(0, len(listed), 8):
            print(f"\tprio:{priority} dscp:{''.join(listed[start : start + 8])}")
    print("Cable len: 7\nPFC configuration:\n\tpriority    0   1   2   3   4   5   6   7")
    print("\tenabled     " + "".join(f"{flag:d}   " for flag in nic["pfc"]))
    print("tc: 0 ratelimit: unlimited, tsa: vendor\n\t priority:  1")


def dcb(nic, part, action, mappings):
    pairs = [mapping.split(":") for mapping in mappings]
    if action == "show":
        entries = {"dscp_prio": sorted(nic["map"])} if nic["map"] else {}
        print(json.dumps({"pfc_cap": 8, "prio_pfc": nic["pfc"]} if part == "pfc" else entries))
    elif part == "pfc":
        for priority, state in pairs:
            nic["pfc"][int(priority)] = {"on": True, "off": False}[state]
    else:
        for pair in pairs:
            {"add": nic["map"].append, "del": nic["map"].remove}[action](list(map(int, pair)))


def main():
    is_dcb = sys.argv[0].endswith("dcb")
    parser = OptionParser()
    for flag in ("-i", "--pfc", "--trust", "--dscp2prio"):
        parser.add_option(flag)
    parser.add_option("-j", action="store_true")
    options, words = parser.parse_args()
    path = Path(f"/run/qos-{words[3] if is_dcb else options.i}")
    nic = json.loads(path.read_text()) if path.exists() else {"pfc": [False] * 8, "map": []}
    before = json.dumps(nic)
    if is_dcb:
        dcb(nic, words[0], words[1], words[5:])
    else:
        mlnx_qos(nic, options)
    if json.dumps(nic) != before:
        path.write_text(json.dumps(nic))


if __name__ == "__main__":
    main()

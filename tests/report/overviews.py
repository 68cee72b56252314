"""Made-up overviews for the page."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from lifecycle.names import fold

WORST_FIRST = ["drift", "unknown", "waiting", "pending", "held", "in_sync", "unscanned"]
STAGES = [
    ("hardware", "Each server against its profile", "redfish", "none needed, as it only reads"),
    ("fabric", "Leaf-spine eBGP with ECMP and jumbo frames", "nornir", "the earlier config, under a confirm timer"),
    ("imaging", "A digest-pinned root image in one of two slots", "ansible-runner", "the other slot"),
    ("scheduling", "Slurm's partitions and their limits", "pulumi", "the earlier inputs, applied again"),
    ("day2", "Files, kernel parameters, packages and services on nodes", "ansible-runner", "each resource as it was"),
]


def ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat(timespec="seconds")


def on(targets):
    return {"targets": list(targets), "folded": fold(targets)}


def device(name, kind="node", rack=None):
    stages = ["fabric"] if kind != "node" else ["hardware", "imaging", "day2", *["scheduling"] * (name == "head")]
    groups = ["gpu"] * name.startswith("gpu")
    return {"name": name, "type": kind, "rack": rack, "groups": groups, "stages": dict.fromkeys(stages, "in_sync")}


def difference(stage, path, targets, *fields, cause="drift"):
    fields = [{"field": field, "desired": desired, "observed": observed} for field, desired, observed in fields]
    rest = {"note": None, "first_seen": ago(12), "flapping": []}
    return {"stage": stage, "path": path, "cause": cause, "fields": fields, **rest, **on(targets)}


def episode(stage, path, targets, minutes, outcome=None, repair=None):
    times = {"first_seen": ago(minutes), "last_seen": ago(minutes - 10), "ended": outcome and ago(minutes - 11)}
    return {"stage": stage, "path": path, "outcome": outcome, "flapping": False, "repair": repair} | times | on(targets)


def overview(devices, links=(), *, scanned=True, **parts):
    """Devices' states and stages' counts follow from the differences and the unread."""
    by_name = {each["name"]: each for each in devices}
    for entry in (*parts.get("unread", ()), *reversed(parts.get("differences", ()))):
        for name in entry["targets"]:
            by_name[name]["stages"][entry["stage"]] = entry.get("cause") or entry["status"]
    for each in devices:
        if not scanned:
            each["stages"] = dict.fromkeys(each["stages"], "unscanned")
        each["state"] = min(each["stages"].values(), key=WORST_FIRST.index)
    last_scan = ago(2) if scanned else None
    stages = [
        {
            "stage": stage,
            "summary": summary,
            "owner": owner,
            "source": f"{stage}.yaml",
            "way_back": way_back,
            "mode": "manage" if any(stage in each["stages"] for each in devices) else "unused",
            "schedule": "every 15m",
            "next_scan": ago(-13),
            "scanned": last_scan,
            "seconds": 1.4 if scanned else None,
            "last_good": last_scan,
            "error": None,
            "counts": dict(Counter(each["stages"][stage] for each in devices if stage in each["stages"])),
        }
        for stage, summary, owner, way_back in STAGES
    ]
    empty = {name: [] for name in ("notices", "differences", "unread", "history", "outliers", "holds")}
    head = {"schema": 1, "site": "lab", "generated": ago(0), "live": False, "rollout": None}
    return head | {"stages": stages, "devices": devices, "links": list(links)} | empty | parts


def lab(**parts):
    nodes = [device("head", rack="r1"), *(device(f"gpu0{n}", rack=f"r{(n + 1) // 2}") for n in range(1, 5))]
    switches = [device(f"{kind}{n}", kind) for kind in ("spine", "leaf") for n in (1, 2)]
    peers = ["spine1", "spine2", "gpu01", "gpu02", "gpu03", "gpu04"]
    return overview(nodes + switches, [[leaf, peer] for leaf in ("leaf1", "leaf2") for peer in peers], **parts)


def troubled_lab(**parts):
    motd, bgp = ["files", "/etc/motd"], ["config", "router bgp"]
    digests = ("content", f"sha256:{'3f' * 32}", f"sha256:{'a9' * 32}")
    hold = {"target": "gpu02", "path": motd, "reason": "vendor's test", "actor": "ana@ops", "since": ago(300)}
    sample = {
        "differences": [
            difference("fabric", bgp, ["leaf1"], ("neighbor swp33 shutdown", None, True), ("bfd", True, None)),
            difference("day2", motd, ["gpu03"], ("mode", "0644", "0600"), digests),
            difference("day2", ["sysctl", "net.ipv4.tcp_ecn"], ["gpu03", "gpu04"], ("value", 1, 0), cause="pending"),
        ],
        "history": [
            episode("fabric", bgp, ["leaf1"], 12),
            episode("day2", motd, ["gpu03"], 12),
            episode("day2", motd, ["gpu03"], 200, "resolved", "repaired by run 5"),
            episode("day2", motd, ["gpu01"], 900, "resolved"),
            episode("hardware", [], ["gpu04"], 4000, "resolved"),
        ],
        "holds": [hold | {"until": ago(-600), "expired": False}],
        "rollout": rollout([["gpu01"], ["gpu02"], ["gpu03", "gpu04"]], done=2),
    }
    return lab(**sample | parts)


def rollout(groups, done):
    """Paused for approval after `done` waves."""
    waves = [
        {
            "number": number,
            "role": "canary" if number == 1 else "nodes",
            "stages": ["day2"],
            "disruption": "harmless",
            "state": "done" if number < done else "awaiting_approval" if number == done else "to_come",
            "progress": [{"state": "done" if number <= done else "to_come", "note": None, **on(targets)}],
            "gates": [
                {"name": name, "result": "passed", "text": f"gate {name} passed on {fold(targets)}", "at": ago(4)}
                for name in ("scratch", "temperature")
                if number <= done
            ],
            "needs_approval": number in (1, done),
            "approved": {"actor": "ana@ops", "at": ago(6)} if number == 1 else None,
        }
        for number, targets in enumerate(groups, 1)
    ]
    return {
        "id": 7,
        "status": "paused",
        "unfinished": True,
        "actor": "ana@ops",
        "started": ago(9),
        "ended": ago(3),
        "message": f"it needs approval to go past wave {done}",
        "waits_for": f"approval to go past wave {done}",
        "ways_on": "Finish it with `lifecycle approve 7`, or undo it with `lifecycle rollback 7`.",
        "drained": "",
        "left_out": "",
        "gates": ["scratch", "temperature"],
        "waves": waves,
    }


def large(per_rack=8):
    """1,024 nodes on 8 rails: 32 nodes share 8 leaves, and each of the 256 leaves has all 16 spines."""
    nodes = [f"gpu{n:04}" for n in range(1, 1025)]
    leaves, spines = [f"leaf{n:03}" for n in range(1, 257)], [f"spine{n:02}" for n in range(1, 17)]
    devices = [device(name, rack=per_rack and f"r{index // per_rack + 1:03}") for index, name in enumerate(nodes)]
    devices += [*(device(name, "leaf") for name in leaves), *(device(name, "spine") for name in spines)]
    links = [[leaves[index // 32 * 8 + rail], name] for index, name in enumerate(nodes) for rail in range(8)]
    links += [[leaf, spine] for leaf in leaves for spine in spines]
    edits = [(["files", f"/etc/app/{n}.conf"], [nodes[n % 8 * 131]]) for n in range(40)]
    differences = [
        difference("fabric", ["config", "interface swp7"], ["leaf077"], ("mtu 9216", True, None)),
        *(difference("day2", path, targets, ("mode", "0644", "0666")) for path, targets in edits),
        difference("day2", ["packages", "dcgm"], nodes[960:], ("version", "3.3.9", "3.3.5"), cause="pending"),
    ]
    return overview(
        devices,
        links,
        site="pod1",
        differences=differences,
        unread=[{"stage": "day2", "status": "unknown", "reason": "no route to host", **on(nodes[304:312])}],
        history=[episode("day2", *edits[n % 40], 20 + n * 9, "resolved" if n >= 40 else None) for n in range(500)],
        rollout=rollout([nodes[start : start + 32] for start in range(0, 1024, 32)], done=30),
    )


def hostile(text):
    """Every field that holds free text has `text` in it."""
    sample = troubled_lab(
        notices=[{"level": "error", "text": "x"}],
        unread=[{"stage": "day2", "status": "unknown", "reason": "x", **on(["gpu01"])}],
        outliers=[{"path": ["a", "b"], "peers": "x", "usual": "x", "value": "x", **on(["gpu01"])}],
    )
    sample["stages"][0]["error"] = sample["differences"][0]["note"] = "x"
    sample["differences"][0]["flapping"] = ["leaf1"]
    sample["differences"][1]["fields"].append({"field": "x", "desired": {text: [text]}, "observed": text})
    sample["rollout"] |= {"status": "stopped", "drained": "x", "left_out": "x"}
    sample["rollout"]["waves"][0]["progress"][0]["note"] = "x"
    times = {"generated", "next_scan", "scanned", "last_good", "first_seen", "last_seen", "ended", "since", "until"}
    fixed = times | {
        "started",
        "at",
        "level",
        "mode",
        "type",
        "state",
        "cause",
        "status",
        "outcome",
        "result",
        "counts",
    }
    # One device, one stage and one rack are named just `text`; the other names must stay distinct.
    exact = {"gpu03", "day2", "r1", "x"}

    def spoil(value, key=None):
        if key in fixed:
            return value
        if isinstance(value, dict) and key == "stages":
            return {spoil(stage): state for stage, state in value.items()}
        if isinstance(value, dict):
            return {name: spoil(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [spoil(each) for each in value]
        if isinstance(value, str):
            return text if value in exact else text + value
        return value

    return spoil(sample)

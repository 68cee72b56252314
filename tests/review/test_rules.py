"""Each rule, against figures that were worked out without the code.

The site has 8 nodes of 8 H100s, with 2 rails of 400G. Each of 4 leaves has 4 nodes, and one cable to each of 2 spines.
"""

import pytest
from pytest import approx  # noqa: PT013

from lifecycle.review.reviewing import RULES, review
from tests.site.offline import OfflineSite

SITE = """
name: pod
nodes:
  head: {address: 192.0.2.10, rack: r3, bmc: {url: "https://198.51.100.10", user: a, password: "env:P"}}
  gpu[1-4]: {address: "192.0.2.[11-14]", rack: r1, groups: [gpu]}
  gpu[5-8]: {address: "192.0.2.[15-18]", rack: r2, groups: [gpu]}
switches:
  spine[1-2]: {role: spine, rack: net, platform: eos, api: &api {user: a, password: "env:P"}}
  leaf[1-4]: {role: leaf, rack: net, platform: eos, api: *api}
"""
FABRIC = "nodes: gpu\nrails: 2\nnodes_per_leaf: 4\nspeed: 400G\n"
MODEL = "parameters: 70B, layers: 80, hidden: 8192"
SLURM = "slurm: {controller: head, accounting: true, nodes: {gpu: {cpus: 2, memory_mib: 64, gpus: 8}}%s}"
KUBERNETES = "kubernetes: {controller: head, nodes: gpu}"
GB = 1e9


@pytest.fixture
def site(tmp_path):
    return OfflineSite(tmp_path).write(site=SITE, fabric=FABRIC)


def judged(site, rule, design="", equipment="", **files):
    """By its first subject."""
    site.write(design=f"equipment: {{gpu: {{gpus: 8, gpu: NVIDIA H100 80GB HBM3, {equipment}}}}}\n{design}", **files)
    found = [result for result in review(site.load(), site.desired()).judgements if result.rule == rule]
    assert all(
        result.arithmetic and bool(result.remedy) == (result.verdict == "finding") for result in found if result.figures
    )
    return {result.subjects[0] if result.subjects else "": result for result in found}


def expect(judgement, verdict, **figures):
    assert (judgement.verdict, {name: judgement.figures[name] for name in figures}) == (
        verdict,
        {name: value if isinstance(value, str) else approx(value, rel=1e-4) for name, value in figures.items()},
    )


@pytest.mark.parametrize(
    ("workload", "verdict", "needed"),
    [
        # 17.5 GB of gradients x 14/8, in 6 x 70e9 x 8192 / 395.6e12 = 8.6973 s.
        ("tensor_parallel: 8", "ok", 3.5212),
        ("tensor_parallel: 8, communication: 20%", "finding", 17.606),
        # Without tensor parallelism, a node's 8 GPUs share 140 GB x 14/8.
        ("sharding: full", "ok", 1.5 * 3.5212),
        # 85.899 GB to experts, of which 56/64 leave the node, in 1.24247 s.
        ("collective: all-to-all, active_parameters: 10B", "finding", 60.494),
        ("collective: inference, tensor_parallel: 8", "ok", 0),
    ],
)
def test_bandwidth_for_each_gpu(site, workload, verdict, needed):
    found = judged(site, "fabric.per-gpu", f"workload: {{{MODEL}, {workload}}}")
    expect(found["gpu1"], verdict, has=12.5 * GB, needed=needed * GB)


@pytest.mark.parametrize(
    ("workload", "verdict", "per_gpu"),
    [
        # 200 GB/s down and 100 up. 4 of 7 peers are elsewhere, so 114.3 want to go up, and 7/8 of that can.
        ("collective: all-to-all", "finding", 10.9375),
        ("placement: scattered", "finding", 10.9375),
        (f"placement: scattered, {MODEL}, tensor_parallel: 8", "ok", 10.9375),
        # The same 2:1 ports hold back neither a packed ring nor a model within a node.
        ("placement: packed", "ok", 12.5),
        ("collective: inference, tensor_parallel: 8", "ok", 12.5),
    ],
)
def test_bisection_is_judged_by_the_collective(site, workload, verdict, per_gpu):
    found = judged(site, "fabric.bisection", f"workload: {{{workload}}}")["leaf1"]
    expect(found, verdict, per_gpu=per_gpu * GB, bisection=200 * GB)
    assert verdict == "ok" or "Give each leaf 3 uplinks" in found.remedy


def test_a_lossless_fabric_has_all_its_parts(site):
    assert judged(site, "fabric.lossless")[""].verdict == "finding"
    lacking = judged(site, "fabric.lossless", fabric=FABRIC + "mtu: 1500\nroce: {watchdog: off}")[""]
    assert lacking.figures["missing"] == ["the PFC watchdog", "the MTU", "the NICs' marking"]
    whole = judged(site, "fabric.lossless", fabric=FABRIC + "roce: true", day2="gpu: {nics: {rails: from_fabric}}")[""]
    assert (whole.verdict, whole.summary[:10]) == ("ok", "6 of the 6")


TRAINING = {
    "memory": 49.467 * GB,
    "nvlink_seconds": 1.3362,
    "network_seconds": 2.45,
    "memory_bandwidth_seconds": 0.12537,
}


@pytest.mark.parametrize(
    ("workload", "equipment", "verdict", "binds", "figures"),
    [
        ("", "", "ok", "compute", TRAINING | {"compute_seconds": 8.6973}),
        ("tokens_per_gpu: 1024", "", "finding", "network", {"compute_seconds": 1.08716, "network_seconds": 2.45}),
        ("sharding: none", "", "finding", "memory size", {"memory": 141.342 * GB}),
        ("", "nvlink: 50GB/s", "finding", "NVLink", {"nvlink_seconds": 12.026}),
        ("", "memory_bandwidth: 42GB/s", "finding", "memory bandwidth", {"memory_bandwidth_seconds": 10}),
        (
            "collective: inference, kv_width: 1024",
            "",
            "ok",
            "memory bandwidth",
            {"memory": 28.237 * GB, "memory_bandwidth_seconds": 0.008429, "compute_seconds": 0.0014156},
        ),
    ],
)
def test_what_binds_on_a_node(site, workload, equipment, verdict, binds, figures):
    found = judged(site, "node.bound", f"workload: {{{MODEL}, tensor_parallel: 8, {workload}}}", equipment)["gpu1"]
    expect(found, verdict, binds=binds, **figures)


FACILITY = "facility: {rack: 40.8kW, row: 88kW, rows: {a: 'r[1-3]', b: [r1, r2, r3, net]}, feed: 41kW, cooling: air}"


@pytest.mark.parametrize(
    ("rule", "subject", "verdict", "figures"),
    [
        # Four DGX are just at the limit, and their 8 optics of 12 W are not.
        ("power.rack", "r1", "finding", {"draw": 40_896}),
        # 6 switches of 900 W, and 4 x 6 + 2 x 4 optics.
        ("power.rack", "net", "ok", {"draw": 5_784}),
        ("power.row", "a", "ok", {"draw": 82_592}),
        ("power.row", "b", "finding", {"draw": 88_376}),
        ("power.feed", "r1", "ok", {"limit": 41_000}),
        ("power.supplies", "gpu1", "finding", {"left": 3, "needed": 4}),
        ("power.cooling", "r1", "finding", {"limit": 30_000}),
        ("failure.node", "gpu1", "ok", {"gpus": 8, "share": 0.125}),
        ("failure.rack", "r1", "finding", {"gpus": 32}),
        ("failure.rack", "net", "finding", {"gpus": 64}),
        ("failure.leaf", "leaf1", "ok", {"gpus": 16, "share": 0.25}),
        ("failure.rail", "rail0", "finding", {"gpus": 32}),
        ("failure.spine", "spine1", "ok", {"gpus": 0}),
    ],
)
def test_power_and_failure_domains(site, rule, subject, verdict, figures):
    expect(judged(site, rule, FACILITY)[subject], verdict, **figures)


def test_feeds_and_a_lone_spine(site):
    expect(judged(site, "power.feed", "facility: {feeds: 3, feed: 20kW}")["r1"], "finding", limit=40_000)
    expect(judged(site, "power.supplies", "facility: {feeds: 3}")["gpu1"], "ok", left=4)
    expect(judged(site.edit("site", "spine[1-2]", "spine1"), "failure.spine")["spine1"], "finding", gpus=32)


def test_controllers_that_share_a_domain(site):
    both = SLURM.replace("gpu: {", "gpu1: {") % "" + "\nkubernetes: {controller: %s, nodes: gpu8}"
    assert judged(site, "failure.controllers", bootstrap=both % "head")["head"].figures["shared"] == [
        "node head",
        "rack r3",
    ]
    assert judged(site, "failure.controllers", bootstrap=both % "gpu5")["head"].verdict == "ok"
    assert judged(site, "failure.controllers", "failure: {controllers: gpu6}")["head"].figures["shared"] == ["rack r2"]


@pytest.mark.parametrize(
    ("rule", "more", "verdict", "figures"),
    [
        # A checkpoint is 70e9 x 14 B = 980 GB, every hour.
        ("ingest", "", "ok", {"needed": 1.27222 * GB}),
        ("ingest", "checkpoint_every: 49s", "finding", {"needed": 21 * GB}),
        ("reads", "", "ok", {"needed": 25.6 * GB}),
        ("reads", "per_node: 16Gb/s", "finding", {"has": 16 * GB}),
        ("metadata", "", "finding", {"needed": 384_000}),
        ("metadata", "samples_per_file: 4", "ok", {"needed": 96_000}),
        ("checkpoint", "", "ok", {"seconds": 51.579}),
        ("checkpoint", "per_node: 2GB/s, checkpoint_every: 20m", "finding", {"seconds": 61.25}),
        # Seven more copies of the model each read its 140 GB of weights.
        ("restart", "", "ok", {"size": 1960 * GB, "seconds": 19.6}),
        ("restart", "per_node: 2GB/s, restart_within: 2m", "finding", {"seconds": 122.5}),
    ],
)
def test_storage(site, rule, more, verdict, figures):
    stated = "read: 100GB/s, write: 20GB/s, ingest: 86.4TB/day, metadata: 100k, sample: 200KB, samples_per_gpu: 2000"
    design = f"workload: {{{MODEL}, tensor_parallel: 8}}\nstorage: {{{stated}, {more}}}"
    expect(judged(site, f"storage.{rule}", design)[""], verdict, **figures)


APART = "tenants: {a: {nodes: 'gpu[1-4]', gpus: 8, members: ann}, b: {nodes: 'gpu[5-8]', gpus: 8, members: bob%s}}"
SHARED = APART.replace("[5-8]", "[4-8]")
SEGMENTS = FABRIC + "tenants: {a: 'gpu[1-4]', b: 'gpu[5-8]'}"


@pytest.mark.parametrize(
    ("layer", "files", "level"),
    [
        ("gpu", {"scheduling": SHARED % ""}, "hard"),
        ("gpu", {"scheduling": SHARED % "", "bootstrap": SLURM % ", cgroup: {ConstrainDevices: no}"}, "policy"),
        ("gpu", {"scheduling": SHARED % ", pod_security: privileged", "bootstrap": KUBERNETES}, "none"),
        ("node", {}, "hard"),
        ("node", {"scheduling": SHARED % ""}, "policy"),
        ("node", {"scheduling": APART % "" + "\npartitions: {spare: {nodes: gpu8}}"}, "policy"),
        ("network", {}, "none"),
        ("network", {"bootstrap": KUBERNETES}, "policy"),
        ("network", {"fabric": SEGMENTS}, "hard"),
        ("network", {"fabric": SEGMENTS, "scheduling": SHARED % ""}, "none"),
        ("storage", {}, "policy"),
        ("identity", {}, "hard"),
        ("identity", {"scheduling": APART.replace("bob", "ann") % ""}, "policy"),
    ],
)
def test_tenancy(site, layer, files, level):
    files = {"bootstrap": SLURM % "", "scheduling": APART % ""} | files
    found = judged(site, f"tenancy.{layer}", "tenancy: {storage: policy, identity: hard}", **files)[""]
    expect(found, "ok" if level == "hard" else "finding", level=level)


def test_gang_admission_and_topology(site):
    expect(judged(site, "scheduling.gang", bootstrap=KUBERNETES)["kubernetes"], "finding", idle_gpus=64)
    # Of a node's 7 peers, 4 are in the other unit.
    expect(judged(site, "scheduling.topology")["kubernetes"], "finding", apart=4 / 7)
    queued = APART % "" + "\nkubernetes: {kueue: true}"
    expect(judged(site, "scheduling.gang", scheduling=queued)["kubernetes"], "ok")
    expect(judged(site, "scheduling.topology", scheduling="{}", bootstrap=SLURM % "")["slurm"], "ok")
    blind = SLURM % ", settings: {TopologyPlugin: topology/none}"
    expect(judged(site, "scheduling.topology", bootstrap=blind)["slurm"], "finding")


def test_images_egress_and_the_management_network(site):
    containers = f"initContainers: [{{image: 'a@sha256:{'0' * 64}'}}], containers: [{{image: 'b:1'}}]"
    (site.root / "pod.yaml").write_text(f"{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {{{containers}}}}}")
    scheduling = APART % ", egress: [10.0.0.0/8, 8.8.8.0/24, 0.0.0.0/0]" + "\nkubernetes: {manifests: pod.yaml}"
    expect(judged(site, "security.images", bootstrap=KUBERNETES, scheduling=scheduling)["b:1"], "finding", loose=1)
    egress = judged(site, "security.egress")
    expect(egress["a"], "ok", addresses=0)
    expect(egress["b"], "finding", addresses=2**32)
    expect(judged(site, "security.management")[""], "ok", exposed=0)
    expect(judged(site.edit("site", "198.51.100.10", "192.0.2.110"), "security.management")[""], "finding", exposed=1)
    halves = FABRIC + "management: [192.0.2.0/26, 192.0.2.64/26]"
    expect(judged(site, "security.management", fabric=halves)[""], "ok", exposed=0)


def test_with_nothing_to_go_by_no_rule_passes(tmp_path):
    site = OfflineSite(tmp_path).small()
    found = review(site.load(), site.desired()).judgements
    assert ({result.rule for result in found}, {result.verdict for result in found}) == (set(RULES), {"not_reviewed"})

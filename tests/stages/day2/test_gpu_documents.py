"""From the `gpus` key to resources, and from MIG layouts to Slurm's files."""

import base64
import itertools

import pytest

from lifecycle.kinds.gpus.known_models import models_like, offers_of
from lifecycle.node.gpus.placement import place_mig
from lifecycle.node.slurm.gres import (
    GRES_CONF,
    SLURM_CONF,
    gres_changes_in,
    gres_conf_with,
    gres_counts,
    gres_devices_in,
    slurm_conf_with,
)
from lifecycle.sdk.document import Disruption
from lifecycle.site.diagnostics import SiteError
from tests.site.offline import OfflineSite

SLURM = "slurm: {controller: head, nodes: {gpu: {cpus: 16, memory_mib: 1000, gpus: 8, gpu_type: h100}}}"


def gpus(compiled, declared, **files):
    document = compiled(day2=f"gpu: {{gpus: {{{declared}}}}}", **files)["day2"]["gpu01"]
    return {key: resource for (_, key), resource in document.items()}


@pytest.mark.parametrize(
    ("declared", "value", "disruption"),
    [
        ("persistence: on", "on", Disruption.HARMLESS),
        ("persistence: {value: false, disruption: drain}", "off", Disruption.DRAIN),
        ("ecc: false", "off", Disruption.REBOOT),
        ("power_limit: 450.5 W", "450.5 W", Disruption.HARMLESS),
        ("power_limit: {0-3: 400, all: 500}", "0-3: 400 W; others: 500 W", Disruption.HARMLESS),
        ("power_limit: {'0,2': 400}", "0,2: 400 W; others: default", Disruption.HARMLESS),
        ("mig: off", "off", Disruption.DRAIN),
        ("mig: {1g.10gb: 7}", "7 x 1g.10gb", Disruption.DRAIN),
        ("mig: {7: [3g.40gb, 4g.40gb]}", "7: 4g.40gb + 3g.40gb; others: off", Disruption.DRAIN),
    ],
)
def test_a_setting_is_one_resource(compiled, declared, value, disruption):
    (resource,) = gpus(compiled, declared).values()
    assert resource.fields == {"value": value, "at_boot": value}
    assert resource.disruption_of(["value"]) == disruption


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("clocks: 1", "a setting of GPUs"),
        ("ecc: maybe", "neither true nor false"),
        ("power_limit: 0", "'0' is not a power limit"),
        ("power_limit: {}", "power_limit: .* not a power limit"),
        ("power_limit: {0-3: 400, 3: 500}", "GPU 3 is in both"),
        ("power_limit: {3-1: 400}", "names no GPUs"),
        ("mig: true", "not a MIG profile"),
        ("mig: []", "no GPU takes 0 MIG instances"),
        ("mig: ['1g.10gb; reboot']", "not a MIG profile"),
        ("mig: {1g.10gb: 0}", "not a number of instances"),
        ("mig: {1g.10gb: 8}", "at most 7 of 1g.10gb"),
        ("mig: [3g.40gb, 3g.40gb, 1g.10gb]", "on H100 80GB, their memory slots would overlap"),
        ("mig: [1g.5gb]", "no profile 1g.5gb"),
        ("mig: {1g.10gb+me: 2}", "at most 1 of"),
        ("mig: {8: 7g.80gb}", "no GPU 8 on a node with 8"),
    ],
)
def test_what_no_gpu_could_do_is_refused_offline(compiled, declared, cause):
    with pytest.raises(SiteError, match=f"day2.yaml:1.*{cause}"):
        gpus(compiled, declared, bootstrap=SLURM)


def test_the_profiles_model_decides_what_fits(tmp_path):
    site = OfflineSite(tmp_path).with_all_stages().write(day2="gpu: {gpus: {mig: {1g.10gb: 7}}}")

    def on(model):
        site.write(hardware=f"profiles: {{g: {{nodes: gpu, gpus: 8, gpu_model: {model}}}}}")
        return site.desired()["day2"]["gpu01"]["gpus", "mig"].fields["value"]

    assert on("NVIDIA A100-SXM4-80GB") == on("A model to come") == "7 x 1g.10gb"
    with pytest.raises(SiteError, match=r"at most 4 of 1g\.10gb"):
        on("NVIDIA A100-SXM4-40GB")


@pytest.mark.parametrize(
    ("name", "models"),
    [
        ("NVIDIA H100 80GB HBM3", ["H100 80GB"]),
        ("NVIDIA H100 NVL", ["H100 NVL 94GB"]),
        ("a100", ["A100 40GB", "A100 80GB"]),
        ("NVIDIA GB200", []),
        ("NVIDIA GH200 480GB", []),
    ],
)
def test_models_are_told_apart_by_name(name, models):
    assert models_like(name) == models


def test_a_layout_is_placed_exactly_if_some_choice_of_starts_has_no_overlap():
    starts = {"1g.10gb": range(7), "1g.20gb": (0, 2, 4, 6), "2g.20gb": (0, 2, 4), "3g.40gb": (0, 4), "4g.40gb": (0,)}
    sizes = dict(zip(starts, (1, 2, 2, 4, 4), strict=True))

    def is_apart(placed):
        slots = [start + slot for name, start in placed for slot in range(sizes[name])]
        return len(slots) == len(set(slots))

    for layout in (
        combination for count in range(1, 6) for combination in itertools.combinations_with_replacement(starts, count)
    ):
        choices = itertools.product(*([(name, start) for start in starts[name]] for name in layout))
        placed = place_mig(layout, offers_of("H100 80GB"))
        assert (placed is not None) == any(map(is_apart, choices)), layout
        if placed:
            assert sorted(name for name, _ in placed) == sorted(layout)
            assert is_apart(placed)
            assert all(start in starts[name] for name, start in placed)


def test_a_layout_takes_the_nodes_gres_along(compiled):
    found = gpus(compiled, "mig: {0-1: [3g.40gb, 1g.10gb+me, 1g.10gb]}", bootstrap=SLURM)
    assert found["mig"].fields["gres"] == found["gres gpu01"].fields["gres"]
    assert gres_counts(found["mig"].fields["gres"]) == {"3g.40gb": 2, "1g.10gb_me": 2, "1g.10gb": 2, "h100": 6}
    assert gpus(compiled, "mig: off", bootstrap=SLURM)["gres gpu01"].fields is None


def test_whole_gpus_beside_instances_need_a_type(compiled):
    untyped = SLURM.replace(", gpu_type: h100", "")
    assert gpus(compiled, "mig: 7g.80gb", bootstrap=untyped)["mig"].fields["gres"] == "gpu:7g.80gb:8"
    with pytest.raises(SiteError, match="GPUs without a type"):
        gpus(compiled, "mig: {0: 7g.80gb}", bootstrap=untyped)


def test_changes_to_bootstraps_files_can_be_read_back_and_taken_out(compiled):
    document = compiled(bootstrap=SLURM)["bootstrap"]["gpu01"]
    slurm, gres = (base64.b64decode(document["files", p].payload["content"]).decode() for p in (SLURM_CONF, GRES_CONF))
    changes = {"gpu02": {"gres": "gpu:7g.80gb:1,gpu:h100:7", "layout": "0: 7g.80gb; others: off"}}
    changed = slurm_conf_with(slurm, changes)
    assert [line.split(" #")[0] for line in changed.splitlines() if line not in slurm.splitlines()] == [
        "NodeName=gpu02 CPUs=16 RealMemory=1000 Gres=gpu:7g.80gb:1,gpu:h100:7"
    ]
    assert (gres_changes_in(changed), slurm_conf_with(changed, {})) == (changes, slurm)

    devices = ["Name=gpu Type=h100 File=/dev/nvidia1"]
    changed = gres_conf_with(gres, devices)
    assert [line.split(" #")[0] for line in changed.splitlines() if not line.startswith("#")] == devices
    assert (gres_devices_in(changed), gres_conf_with(changed, [])) == (devices, gres)

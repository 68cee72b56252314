"""The `gpus` key. A MIG layout is checked against the node's GPU model, and also changes its GRES in Slurm."""

import functools
import json
from collections import Counter
from typing import Annotated

from lifecycle.kinds.gpus.kind import NAME, gres_resource, setting_resource
from lifecycle.kinds.gpus.known_models import KNOWN_MODELS, models_like, why_no_model_fits
from lifecycle.kinds.gpus.model import GpuEntry, parse_gpu_setting
from lifecycle.kinds.gpus.wording import describe_value, describe_values
from lifecycle.node.gpus.values import GpuValues
from lifecycle.node.slurm.gres import GRES_OF, gres_type_of
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_nodes
from lifecycle.schedulers.slurm.bootstrap.files import compute_nodes
from lifecycle.schedulers.slurm.bootstrap.model import ComputeNode
from lifecycle.sdk.document import Document
from lifecycle.sdk.kind import BuildInputs, Declaration, Settings
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import matching
from lifecycle.site.site import Site
from lifecycle.stages.hardware.model import profile_names

SettingName = Annotated[
    str,
    matching("persistence|power_limit|ecc|mig", "a setting of GPUs", "Use persistence, power_limit, ecc or mig."),
]


def _build(setting: str, settings: Settings, inputs: BuildInputs) -> Document:
    site, node, value = inputs.site, inputs.node, settings.get("value")
    if setting != "mig" or node is None:
        desired = parse_gpu_setting(setting, value)
        return {(NAME, setting): setting_resource(setting, desired, desired)}
    size = site.once(compute_nodes).get(node) if "bootstrap" in site.configs else None
    name = site.once(profile_names).get(node)
    profile = site.configs["hardware"].profiles[name] if name else None
    desired, change = _layout(json.dumps(value), profile and profile.gpu_model, profile and profile.gpus, size)
    is_ours = size and size.gpus and "bootstrap" not in site.observe_only
    gres = change["gres"] if change and is_ours else None
    drains = bool(size) or node in site.once(_scheduled)
    document = {(NAME, setting): setting_resource(setting, desired, desired, node=node, gres=gres, drains=drains)}
    if is_ours:
        document[NAME, GRES_OF + node] = gres_resource(site.configs["bootstrap"].slurm.controller, node, change)
    return document


def _scheduled(site: Site) -> frozenset[str]:
    return kubernetes_nodes(site).union(site.select(site.scheduler.nodes or "all") if site.scheduler else ())


@functools.lru_cache(maxsize=256)
def _layout(
    declared: str, model: str | None, count: int | None, size: ComputeNode | None
) -> tuple[GpuValues, dict[str, str] | None]:
    """Returns the layout for each GPU, and the node's change in slurm.conf. Raises ProblemError."""
    desired = parse_gpu_setting("mig", json.loads(declared))
    gpu_type = size.gpu_type if size else None
    # For a model that we do not know, the layout is checked later, against the GPU itself.
    models = models_like(model) if model else models_like(gpu_type or "") or KNOWN_MODELS
    for layout in filter(None, desired.values()):
        if reason := why_no_model_fits(models, [instance["profile"] for instance in layout]):
            raise ProblemError(
                f"{describe_value('mig', layout)} does not fit: {reason}",
                "Change the layout, or for another model, name that as `gpu_model` in hardware.yaml.",
            )
    count = (size and size.gpus) or count
    if count is not None and (missing := [key for key in desired if key != "all" and int(key) >= count]):
        raise ProblemError(f"there is no GPU {missing[0]} on a node with {count}", "GPUs count from 0.")
    layouts = [desired.get(str(index), desired["all"]) for index in range(size.gpus if size else 0)]
    if not any(layouts):
        return desired, None
    if not gpu_type and not all(layouts):
        cause = "Slurm cannot have GPUs without a type beside MIG instances"
        raise ProblemError(cause, "Give these nodes a `gpu_type` in bootstrap.yaml.")
    types: Counter[str | None] = Counter()
    for layout in layouts:
        types.update([gres_type_of(instance["profile"]) for instance in layout] if layout else [gpu_type])
    gres = ",".join(f"gpu:{name}:{number}" for name, number in types.items())
    return desired, {"gres": gres, "layout": describe_values("mig", desired)}


def _may_be_a_layout(settings: Settings) -> bool:
    text = str(settings.get("value")).lower()
    return any(word in text for word in ("g.", "off", "false", "no", "disabled"))


DECLARATION = Declaration(SettingName, GpuEntry, _build, is_per_node=_may_be_a_layout)

"""Calculates what one step of a transformer needs from each GPU. docs/how-to/design-review.md derives the formulas."""

from dataclasses import dataclass
from typing import NamedTuple

from lifecycle.review.design.model import Workload
from lifecycle.review.formatting import many, number, size

_OPTIMISER_BYTES = 12
"""The bytes for each parameter: a 32-bit copy, and Adam's two moments."""


class Amount(NamedTuple):
    """A figure, and the calculation that leads to it."""

    value: float
    how: str


@dataclass(frozen=True)
class Step:
    """What one GPU computes, stores and transfers in one step."""

    operations: Amount
    memory: Amount
    memory_traffic: Amount
    nvlink: Amount
    network: Amount
    """The bytes that the GPU sends."""


def _sum(*parts: Amount) -> Amount:
    present = [part for part in parts if part.value]
    total = sum(part.value for part in present)
    return Amount(total, f"{' + '.join(part.how for part in present)} = {size(total)}" if present else "nothing")


def _ring(members: float) -> tuple[float, str]:
    """Returns the share of its data that each member of an all-reduce sends, and the formula."""
    return (2 * (members - 1) / members, f"2 x {number(members - 1)}/{number(members)}") if members > 1 else (0, "")


def checkpoint_bytes(workload: Workload) -> float | None:
    """Returns the size of the weights and the optimiser's state, if the model is known."""
    return workload.parameters and workload.parameters * (workload.bytes_per_parameter + _OPTIMISER_BYTES)


def replica_gpus(workload: Workload, gpus: int) -> int:
    """Returns how many GPUs share one copy of the model. Experts are spread over all GPUs."""
    return gpus if workload.collective == "all-to-all" else workload.tensor_parallel * workload.pipeline_parallel


def step_of(workload: Workload, gpus: int, per_node: int) -> Step:
    """Returns the step for one job on `gpus` GPUs, with `per_node` in each node."""
    return (_inference if workload.collective == "inference" else _training)(workload, gpus, per_node)


def _token_size_text(work: Workload) -> str:
    return f"{work.hidden:,} x {work.bytes_per_parameter:g} B"


def _tensor_traffic(work: Workload, tokens: float, per_layer: int) -> Amount:
    assert work.layers
    assert work.hidden
    share, ring = _ring(work.tensor_parallel)
    layers = work.layers / work.pipeline_parallel
    how = f"{per_layer} x {number(layers)} layers x {ring} x {many(tokens)} tokens x {_token_size_text(work)}"
    return Amount(per_layer * layers * share * tokens * work.hidden * work.bytes_per_parameter, f"tensors {how}")


def _by_link(work: Workload, tensors: Amount, per_node: int) -> tuple[Amount, Amount]:
    """Returns the tensor traffic on NVLink and on the network, where a node's GPUs share what the ring sends."""
    over_network = tensors.value / per_node if work.tensor_parallel > per_node else 0
    return tensors, Amount(over_network, f"{tensors.how} / {per_node} GPUs a node")


def _training(work: Workload, gpus: int, per_node: int) -> Step:
    assert work.parameters
    assert work.layers
    assert work.hidden
    total, width, tokens = work.parameters, work.bytes_per_parameter, work.tokens_per_gpu
    active, split = work.active_parameters or total, replica_gpus(work, gpus)
    group = work.tensor_parallel * work.pipeline_parallel
    weights, weights_text = total * width / split, f"{many(total)} x {width:g} B / {split}"
    holders = {"none": (split, split), "optimizer": (split, gpus), "full": (gpus, gpus)}[work.sharding]
    memory = _sum(
        Amount(2 * total * width / holders[0], f"weights and gradients 2 x {many(total)} x {width:g} B / {holders[0]}"),
        Amount(total * _OPTIMISER_BYTES / holders[1], f"optimiser {many(total)} x {_OPTIMISER_BYTES} B / {holders[1]}"),
        Amount(
            work.layers * work.context * work.hidden * width / work.tensor_parallel,
            f"activations {work.layers} x {many(work.context)} x {_token_size_text(work)} / {work.tensor_parallel}",
        ),
    )
    passes = max(1, tokens * group / work.context)
    inside, outside = _by_link(work, _tensor_traffic(work, tokens * group, 4), per_node)
    if work.collective == "all-to-all":
        sent = 4 * work.layers * tokens * work.experts_per_token * work.hidden * width
        how = f"4 x {work.layers} layers x {many(tokens)} tokens x {work.experts_per_token} experts"
        how += f" x {_token_size_text(work)}"
        near = Amount(sent * (per_node - 1) / per_node, f"{how} x {per_node - 1}/{per_node}")
        far = Amount(sent * (gpus - per_node) / gpus, f"{how} x {gpus - per_node}/{gpus} on other nodes")
    else:
        local = max(1, min(per_node // work.tensor_parallel, gpus // split))
        # With full sharding, the weights are gathered twice instead of once.
        times, gradients = (1.5, "1.5 x ") if work.sharding == "full" else (1, "")
        (within, within_text), (across, across_text) = _ring(local), _ring(gpus // split / local)
        near = Amount(times * within * weights, f"gradients {gradients}{within_text} x {weights_text}")
        far = Amount(times * across * weights / local, f"gradients {gradients}{across_text} x {weights_text} / {local}")
    return Step(
        Amount(6 * active * tokens, f"6 x {many(active)} parameters x {many(tokens)} tokens"),
        memory,
        _sum(Amount(3 * passes * weights, f"3 x {number(passes)} micro-batches x {weights_text}")),
        _sum(inside, near),
        _sum(outside, far),
    )


def _inference(work: Workload, gpus: int, per_node: int) -> Step:
    """Returns the step that generates one token for each sequence of the batch."""
    assert work.parameters
    assert work.layers
    width, split, kv = work.bytes_per_parameter, replica_gpus(work, gpus), work.kv_width or work.hidden or 0
    active = work.active_parameters or work.parameters
    memory = _sum(
        Amount(work.parameters * width / split, f"weights {many(work.parameters)} x {width:g} B / {split}"),
        Amount(
            2 * work.layers * kv * width * work.context * work.batch / split,
            f"cache 2 x {work.layers} x {kv:,} x {width:g} B x {many(work.context)} x {work.batch} / {split}",
        ),
    )
    inside, outside = _by_link(work, _tensor_traffic(work, work.batch, 2), per_node)
    return Step(
        Amount(2 * active * work.batch / split, f"2 x {many(active)} parameters x {work.batch} tokens / {split}"),
        memory,
        Amount(memory.value, f"all that it holds, {size(memory.value)}"),
        _sum(inside),
        _sum(outside),
    )

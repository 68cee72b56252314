"""Finds which of a node's resources is the bottleneck for the workload."""

from collections.abc import Iterator
from dataclasses import dataclass

from lifecycle.review.cluster import NO_GPUS, Cluster, NodeType
from lifecycle.review.formatting import flops, percent, rate, seconds, size
from lifecycle.review.gpus import Gpu
from lifecycle.review.judgement import Judgement, Missing, exceeds, judge, not_reviewed
from lifecycle.review.step import Step, replica_gpus, step_of

BOUND = "node.bound"
NO_MODEL = "`parameters`, `layers` and `hidden` under `workload`"
NO_SPEED = "`speed` in fabric.yaml, or `network` under `equipment`"
_NO_GPU_MODEL = "a known `gpu`, or its `tflops`, `gpu_memory`, `memory_bandwidth` and `nvlink`, under `equipment`"
_REMEDIES = {
    "memory size": "Split the model over more GPUs, shard more, or lower `context` or `batch`.",
    "memory bandwidth": "Use longer micro-batches, so that each read of the weights serves more tokens.",
    "NVLink": "Lower `tensor_parallel`, or choose GPUs with NVLink.",
    "network": "Add or speed up rails, raise `tokens_per_gpu`, or keep `tensor_parallel` within a node.",
}


@dataclass(frozen=True)
class Load:
    """One step on one type of GPU, and the time that its compute and its memory traffic take."""

    gpu: Gpu
    step: Step
    compute_seconds: float
    memory_seconds: float


def load_on(cluster: Cluster, node_type: NodeType) -> Load | Missing:
    """Returns the load when one job uses all nodes of a type, or else the input that is missing."""
    workload, gpus = cluster.design.workload, node_type.gpus * len(cluster.by_type[node_type])
    if not workload.parameters:
        return Missing(NO_MODEL)
    if not node_type.gpu:
        return Missing(_NO_GPU_MODEL)
    if (needed := replica_gpus(workload, gpus)) > gpus:
        return Missing(f"{needed} GPUs for one copy of the model, and there are {gpus}")
    step = step_of(workload, gpus, node_type.gpus)
    compute = step.operations.value / (node_type.gpu.flops * workload.efficiency)
    return Load(node_type.gpu, step, compute, step.memory_traffic.value / node_type.gpu.bandwidth)


def rules(cluster: Cluster) -> Iterator[Judgement]:
    if not cluster.types:
        yield not_reviewed(BOUND, NO_GPUS)
    workload = cluster.design.workload
    for node_type, nodes in cluster.by_type.items():
        load = load_on(cluster, node_type)
        gpus = node_type.gpus * len(nodes)
        if isinstance(load, Missing) and workload.parameters and replica_gpus(workload, gpus) > gpus:
            remedy = "Add nodes, or lower `tensor_parallel` or `pipeline_parallel`."
            split = f"{workload.tensor_parallel} x {workload.pipeline_parallel}"
            how = f"{split} > {len(nodes)} nodes x {node_type.gpus} GPUs"
            yield judge(BOUND, nodes, f"the workload needs {load.what}", [how], remedy)
        elif isinstance(load, Missing):
            yield not_reviewed(BOUND, load.what, nodes)
        elif load.step.network.value and not node_type.network:
            yield not_reviewed(BOUND, NO_SPEED, nodes)
        else:
            yield _bottleneck(cluster, node_type, nodes, load)


def _bottleneck(cluster: Cluster, node_type: NodeType, nodes: list[str], load: Load) -> Judgement:
    workload, gpu, step, per_gpu = (
        cluster.design.workload,
        load.gpu,
        load.step,
        (node_type.network or 0) / node_type.gpus,
    )
    times = {
        "compute": load.compute_seconds,
        "memory bandwidth": load.memory_seconds,
        "NVLink": step.nvlink.value / gpu.link,
        "network": step.network.value / per_gpu if step.network.value else 0,
    }
    bottleneck = "memory size" if exceeds(step.memory.value, gpu.memory) else max(times, key=times.__getitem__)
    arithmetic = [
        f"memory size: {step.memory.how}, of {size(gpu.memory)}",
        f"compute: {step.operations.how} / ({flops(gpu.flops)} x {percent(workload.efficiency)}) "
        f"= {seconds(times['compute'])}",
        f"memory bandwidth: {step.memory_traffic.how}, at {rate(gpu.bandwidth)} = {seconds(times['memory bandwidth'])}",
        f"NVLink: {step.nvlink.how}, at {rate(gpu.link)} = {seconds(times['NVLink'])}",
        f"network: {step.network.how}, at {rate(per_gpu)} = {seconds(times['network'])}",
    ]
    is_expected = bottleneck == "compute" or (bottleneck == "memory bandwidth" and workload.collective == "inference")
    figures = {f"{name.lower().replace(' ', '_')}_seconds": time for name, time in times.items()}
    remedy = None if is_expected else _REMEDIES[bottleneck]
    summary = f"{bottleneck} binds on {gpu.name}"
    return judge(BOUND, nodes, summary, arithmetic, remedy, binds=bottleneck, memory=step.memory.value, **figures)

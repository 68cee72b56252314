"""Simulates `nvidia-smi mig`. A GPU instance holds at most one compute instance, which fills it."""

import os

from lifecycle.lab.inside.tools import nvml, smi_mig_tables
from lifecycle.lab.inside.tools.command import NotModelledError, Options, RefusedError
from lifecycle.lab.inside.tools.node import Gpu, Instance

OPTIONS = (
    *("-lgip --list-gpu-instance-profiles", "-lgipp --list-gpu-instance-possible-placements"),
    *("-lgi --list-gpu-instances", "-cgi --create-gpu-instance=", "-dgi --destroy-gpu-instance"),
    *("-lci --list-compute-instances", "-cci --create-compute-instance?", "-dci --destroy-compute-instance"),
    *("-C --default-compute-instance", "-gi --gpu-instance-id=", "-ci --compute-instance-id="),
)


def run(gpus: list[Gpu], options: Options) -> None:
    for gpu in gpus:
        nvml.require_handle(gpu)
    gpus = [gpu for gpu in gpus if gpu.mig]
    if not gpus:
        raise RefusedError(nvml.NOT_FOUND.code, "No MIG-enabled devices found.")
    if set(options) == {"-lgip"}:
        print(smi_mig_tables.profiles(gpus))
    elif set(options) == {"-lgipp"}:
        print(smi_mig_tables.placements(gpus))
    elif set(options) - {"-C"} == {"-cgi"}:
        for gpu in gpus:
            for wanted in options["-cgi"].split(","):
                instance = _create(gpu, wanted)
                if "-C" in options:
                    _create_compute(gpu, instance)
    else:
        _run_on_instances(gpus, options)


def _run_on_instances(gpus: list[Gpu], options: Options) -> None:
    action = " ".join(option for option in options if option not in ("-gi", "-ci"))
    if action not in ("-lgi", "-dgi", "-lci", "-cci", "-dci"):
        raise NotModelledError(f"`mig {' '.join(options)}`")
    found = [
        (gpu, candidate) for gpu in gpus for candidate in gpu.instances if _is_among(candidate.id, options.get("-gi"))
    ]
    if not found:
        raise RefusedError(nvml.NOT_FOUND.code, f"No GPU instances found: {nvml.NOT_FOUND.text}")
    if action in ("-lci", "-dci"):
        found = [
            (gpu, candidate) for gpu, candidate in found if candidate.has_compute and _is_among(0, options.get("-ci"))
        ]
        if not found:
            raise RefusedError(nvml.NOT_FOUND.code, f"No compute instances found: {nvml.NOT_FOUND.text}")
    if action in ("-lgi", "-lci"):
        _list(found, compute=action == "-lci")
        return
    for gpu, instance in found:
        if action == "-cci":
            _create_compute(gpu, instance, options["-cci"])
        elif action == "-dci":
            _destroy_compute(gpu, instance)
        else:
            _destroy(gpu, instance)


def _is_among(number: int, wanted: str | None) -> bool:
    return wanted is None or str(number) in wanted.split(",")


def _list(found: list[tuple[Gpu, Instance]], compute: bool) -> None:
    if os.geteuid():
        message = f"Failed to display {'compute' if compute else 'GPU'} instances: {nvml.NO_PERMISSION.text}"
        raise RefusedError(nvml.NO_PERMISSION.code, message)
    found.sort(key=lambda pair: (pair[0].index, pair[0].model.profiles.index(pair[1].profile), pair[1].id))
    print(smi_mig_tables.compute_instances(found) if compute else smi_mig_tables.gpu_instances(found))


def _create(gpu: Gpu, wanted: str) -> Instance:
    attempt = f"create a GPU instance on GPU {gpu.index:2} using profile {wanted}", "create GPU instances"
    name, is_placed, start = wanted.removeprefix("MIG ").partition(":")
    _require_access(gpu, *attempt)
    profile = next((candidate for candidate in gpu.model.profiles if name in (candidate.name, str(candidate.id))), None)
    if profile is None or (is_placed and start not in map(str, profile.starts)):
        raise _unable(*attempt, nvml.INVALID_ARGUMENT)
    free = [slot for slot in gpu.free_starts(profile) if not is_placed or slot == int(start)]
    if not free:
        raise _unable(*attempt, nvml.NO_RESOURCES)
    instance = Instance(profile, free[0])
    gpu.instances.append(instance)
    print(
        f"Successfully created GPU instance ID {instance.id:2} on GPU {gpu.index:2} "
        f"using profile MIG {profile.name} (ID {profile.id:2})"
    )
    return instance


def _create_compute(gpu: Gpu, instance: Instance, wanted: str = "") -> None:
    name, number = instance.profile.name.removesuffix("+me"), instance.profile.compute_profile_id
    if wanted.removeprefix("MIG ") not in ("", name, str(number)):
        raise NotModelledError(f"a compute instance `{wanted}` in a GPU instance {name}")
    place = f"on GPU {gpu.index:2} GPU instance ID {instance.id:2}"
    attempt = f"create a compute instance {place} using profile {wanted or 'default'}", "create compute instances"
    _require_access(gpu, *attempt)
    if instance.has_compute:
        raise _unable(*attempt, nvml.NO_RESOURCES)
    gpu.instances[gpu.instances.index(instance)] = instance._replace(has_compute=True)
    print(f"Successfully created compute instance ID  0 {place} using profile MIG {name} (ID {number:2})")


def _destroy_compute(gpu: Gpu, instance: Instance) -> None:
    what = f"compute instance ID  0 from GPU {gpu.index:2} GPU instance ID {instance.id:2}"
    _require_access(gpu, f"destroy {what}", "destroy compute instances")
    gpu.instances[gpu.instances.index(instance)] = instance._replace(has_compute=False)
    print(f"Successfully destroyed {what}")


def _destroy(gpu: Gpu, instance: Instance) -> None:
    what = f"GPU instance ID {instance.id:2} from GPU {gpu.index:2}"
    attempt = f"destroy {what}", "destroy GPU instances"
    _require_access(gpu, *attempt)
    if instance.has_compute:
        raise _unable(*attempt, nvml.IN_USE)
    gpu.instances.remove(instance)
    print(f"Successfully destroyed {what}")


def _require_access(gpu: Gpu, step: str, whole: str) -> None:
    if os.geteuid() or gpu.has_process:
        raise _unable(step, whole, nvml.NO_PERMISSION if os.geteuid() else nvml.IN_USE)


def _unable(step: str, whole: str, status: nvml.Status) -> RefusedError:
    return RefusedError(status.code, f"Unable to {step}: {status.text}", f"Failed to {whole}: {status.text}")

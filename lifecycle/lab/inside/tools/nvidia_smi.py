"""Simulates nvidia-smi. This module has its command line and its two plain listings."""

import signal
import uuid

from lifecycle.lab.inside.tools import nvml, smi_csv, smi_mig, smi_settings, smi_xml
from lifecycle.lab.inside.tools.command import NotModelledError, Options, RefusedError, read_options
from lifecycle.lab.inside.tools.node import Gpu, locked_gpus, read_hardware

_OPTIONS = (
    *("-L --list-gpus", "-q --query", "-x --xml-format", "--query-gpu=", "--query-compute-apps=", "--format="),
    *smi_settings.OPTIONS,
)
_SUBCOMMANDS = {"mig": smi_mig.OPTIONS, "nvlink": ("-s --status",)}


def main(arguments: list[str]) -> int:
    hardware = read_hardware()
    while hardware.get("nvidia_smi_hangs"):
        signal.pause()
    subcommand = arguments.pop(0) if arguments and arguments[0] in _SUBCOMMANDS else ""
    options = read_options(arguments, "-i --id=", *_SUBCOMMANDS.get(subcommand, _OPTIONS))
    with locked_gpus(hardware) as present:
        gpus = _select(present, options.pop("-i", None))
        if subcommand == "mig":
            smi_mig.run(gpus, options)
        elif subcommand == "nvlink" and options:
            return _list(gpus, links=True)
        elif set(options) == {"-L"}:
            return _list(gpus, links=False)
        else:
            _query_or_set(gpus, options, hardware["gpu_driver"], len(present))
    return 0


def _query_or_set(gpus: list[Gpu], options: Options, driver: str, attached: int) -> None:
    if set(options) == {"-q", "-x"}:
        print(smi_xml.report(gpus, driver, attached))
    elif set(options) == {"--query-gpu", "--format"}:
        smi_csv.print_gpus(gpus, driver, options["--query-gpu"], options["--format"])
    elif set(options) == {"--query-compute-apps", "--format"}:
        smi_csv.print_processes(gpus, options["--query-compute-apps"], options["--format"])
    elif len(options) == 1 and set(options) <= set(smi_settings.SETTERS):
        smi_settings.run(gpus, *options.popitem())
    else:
        raise NotModelledError(f"`{' '.join(options)}` alone" if options else "the summary. Try `-L` or `-q -x`")


def _select(gpus: list[Gpu], wanted: str | None) -> list[Gpu]:
    if wanted is not None:
        by_name = {
            name.lower(): gpu
            for gpu in gpus
            for name in (str(gpu.index), gpu.uuid, gpu.serial, gpu.bus_id, gpu.bus_id[4:], gpu.bus_id[9:])
        }
        names = wanted.lower().split(",")
        gpus = [by_name[name] for name in names] if set(names) <= set(by_name) else []
    if not gpus:
        raise RefusedError(nvml.NOT_FOUND.code, "No devices were found")
    return gpus


def _list(gpus: list[Gpu], links: bool) -> int:
    for gpu in gpus:
        if gpu.is_lost:
            print(nvml.no_handle(gpu))
        else:
            details = _links(gpu) if links else _mig_devices(gpu)
            print(f"GPU {gpu.index}: {gpu.name} (UUID: {gpu.uuid})", *details, sep="\n")
    return nvml.LOST.code if any(gpu.is_lost for gpu in gpus) else 0


def _mig_devices(gpu: Gpu) -> list[str]:
    return [
        f"  MIG {device.profile.name.removesuffix('+me'):<11} Device {index:2}: "
        f"(UUID: MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{gpu.uuid}/{device.profile.id}/{device.id}')})"
        for index, device in enumerate(gpu.mig_devices)
    ]


def _links(gpu: Gpu) -> list[str]:
    active = gpu.model.nvlinks - gpu.nvlinks_down
    if not gpu.model.nvlinks:
        return ["Device does not have or support Nvlink"]
    if gpu.mig:
        return ["Nvlink queries are not supported for Devices in MIG mode"]
    if not active:
        return ["NVML: Unable to retrieve NVLink information as all links are inactive"]
    states = [f"{gpu.model.nvlink_speed} GB/s"] * active + ["<inactive>"] * gpu.nvlinks_down
    for link in gpu.model.unwired_nvlinks:
        states.insert(link, "<inactive>")
    return [f"\t Link {link}: {state}" for link, state in enumerate(states)]

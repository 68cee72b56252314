"""Simulates `dcgmi diag -r N -j`, in the layout of DCGM 3.3."""

import json
from typing import Any, NamedTuple

from lifecycle.lab.inside.tools.command import NotModelledError, read_options
from lifecycle.lab.inside.tools.node import Gpu, locked_gpus, read_hardware

_ROOT, _VERSION = "DCGM GPU Diagnostic", "3.3.9"
_LEVELS = {"1": 1, "short": 1, "2": 2, "medium": 2, "3": 3, "long": 3, "4": 4, "xlong": 4}
_DEPLOYMENT = (
    *("Denylist", "NVML Library", "CUDA Main Library", "Permissions and OS Blocks", "Persistence Mode"),
    *("Environment Variables", "Page Retirement/Row Remap", "Graphics Processes", "Inforom"),
)
# The tests that run on each GPU, with the lowest level that includes them.
_PLUGINS = {
    "Integration": {"PCIe": 2},
    "Hardware": {"GPU Memory": 2, "Diagnostic": 3, "Pulse Test": 4},
    "Stress": {"Targeted Stress": 3, "Targeted Power": 3, "Memory Bandwidth": 3, "Memtest": 4},
}
_ISOLATE, _TRIAGE, _CONFIGURE, _RESET = 2, 4, 5, 6
# DCGM's statuses -30 and -51, as a byte.
_EXIT_FAILED, _EXIT_ISOLATE = 226, 205


class _Error(NamedTuple):
    gpu: int
    test: str
    id: int
    category: int
    severity: int
    message: str
    status: str = "Fail"

    def entry(self, key: str) -> dict[str, Any]:
        return {
            "error_category": self.category,
            "error_id": self.id,
            "error_severity": self.severity,
            key: self.message,
        }


def main(arguments: list[str]) -> int:
    options = read_options(arguments[1:], "-r --run=", "-j --json") if arguments[:1] == ["diag"] else {}
    if "-j" not in options or options.get("-r") not in _LEVELS:
        raise NotModelledError("anything but `diag -r LEVEL -j`")
    hardware = read_hardware()
    with locked_gpus(hardware) as gpus:
        runtime_error = _runtime_error(gpus)
    if runtime_error:
        _print({_ROOT: {"runtime_error": runtime_error, "version": _VERSION}})
        return _EXIT_FAILED
    errors = [error for gpu in gpus for error in _errors(gpu)]
    categories = _categories(gpus, errors, _LEVELS[options["-r"]])
    _print(
        {
            _ROOT: {"test_categories": categories},
            "Driver Version Detected": hardware["gpu_driver"],
            "GPU Device IDs": [gpu.model.pci_device.lower() for gpu in gpus],
            "GPU Device Serials": {str(gpu.index): gpu.serial for gpu in gpus},
            "version": _VERSION,
        }
    )
    ran = {test["name"] for category in categories for test in category["tests"]}
    severities = {error.severity for error in errors if error.test in ran and error.status == "Fail"}
    return _EXIT_ISOLATE if _ISOLATE in severities else _EXIT_FAILED if severities else 0


def _print(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent="\t", separators=(",", " : "), sort_keys=True))


def _runtime_error(gpus: list[Gpu]) -> str | None:
    for gpu in gpus:
        if gpu.mig and [device.profile.slices for device in gpu.mig_devices] not in ([], [7]):
            return f"GPU {gpu.index}'s MIG configuration is incompatible with the diagnostic."
        if gpu.mig and len(gpus) > 1:
            return "Cannot run diagnostic: CUDA does not support enumerating GPUs with MIG mode enabled."
    return None if gpus else "Cannot run diagnostic: no GPUs were found."


def _errors(gpu: Gpu) -> list[_Error]:
    index, errors = gpu.index, []
    if gpu.is_lost:
        message = "The number of devices NVML returns is different than the number of devices in /dev."
        return [_Error(index, "Permissions and OS Blocks", 20, 8, _CONFIGURE, message)]
    if not gpu.persistence:
        message = f"Persistence mode for GPU {index} is disabled."
        errors.append(_Error(index, "Persistence Mode", 29, 8, _CONFIGURE, message, "Warn"))
    if gpu.ecc_errors:
        message = f"GPU {index} had memory errors and row remappings are pending"
        errors.append(_Error(index, "Page Retirement/Row Remap", 85, 10, _RESET, message))
        message = f"Detected {gpu.ecc_errors} volatile double-bit ECC error(s) in GPU {index}."
        errors.append(_Error(index, "GPU Memory", 4, 10, _ISOLATE, message))
    # DCGM itself accepts any width, unless `min_pci_width` is set.
    if gpu.pcie_width < 16:
        message = f"GPU {index} is running at PCI link width {gpu.pcie_width}X, which is below the minimum of 16"
        errors.append(_Error(index, "PCIe", 46, 13, _CONFIGURE, message))
    for link in range(gpu.model.nvlinks - gpu.nvlinks_down, gpu.model.nvlinks):
        errors.append(_Error(index, "PCIe", 14, 11, _TRIAGE, f"GPU {index}'s NvLink link {link} is currently down"))
    return errors


def _categories(gpus: list[Gpu], errors: list[_Error], level: int) -> list[dict[str, Any]]:
    tests = {"Deployment": [{"name": name, "results": [_node_result(name, errors)]} for name in _DEPLOYMENT]}
    for category, plugins in _PLUGINS.items():
        tests[category] = [
            {"name": name, "results": [_gpu_result(name, gpu, errors) for gpu in gpus]}
            for name, lowest in plugins.items()
            if level >= lowest
        ]
    return [{"category": category, "tests": entries} for category, entries in tests.items() if entries]


def _node_result(test: str, errors: list[_Error]) -> dict[str, Any]:
    found = [error for error in errors if error.test == test][:5]
    if not found:
        return {"status": "Pass"}
    # Unlike in a GPU's result, the GPU is a number here, and the text is under `warnings`.
    return {
        "gpu_id": found[-1].gpu,
        "status": found[0].status,
        "warnings": [error.entry("warnings") for error in found],
    }


def _gpu_result(test: str, gpu: Gpu, errors: list[_Error]) -> dict[str, Any]:
    found = [error.entry("warning") for error in errors if (error.test, error.gpu) == (test, gpu.index)][:5]
    if found:
        return {"gpu_id": str(gpu.index), "status": "Fail", "warnings": found}
    is_skipped = gpu.is_lost or (test == "GPU Memory" and not gpu.ecc)
    return {"gpu_id": str(gpu.index), "status": "Skip" if is_skipped else "Pass"}

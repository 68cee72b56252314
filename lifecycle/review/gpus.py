"""Data-sheet figures of GPUs, and of NVIDIA's own eight-GPU servers."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    flops: float
    """Dense 16-bit operations per second."""
    memory: float
    bandwidth: float
    link: float
    """Bytes per second to the other GPUs of its node, in one direction."""
    server_watts: float | None = None
    server_supplies: tuple[int, int] | None = None
    """How many power supplies the server has, and how many it needs for full performance."""


# The first pattern that matches counts.
_KNOWN = {
    r"gb200|gh200|nvl": None,
    r"b200": Gpu("B200", 2250e12, 180e9, 7.7e12, 900e9, 14_300, (6, 5)),
    r"h200": Gpu("H200", 989e12, 141e9, 4.8e12, 450e9, 10_200, (6, 4)),
    r"h100.*pcie": Gpu("H100 PCIe", 756e12, 80e9, 2.0e12, 64e9),
    r"h100": Gpu("H100", 989e12, 80e9, 3.35e12, 450e9, 10_200, (6, 4)),
    r"a100.*pcie": None,
    r"a100.*40": Gpu("A100 40GB", 312e12, 40e9, 1.555e12, 300e9, 6_500, (6, 3)),
    r"a100": Gpu("A100 80GB", 312e12, 80e9, 2.039e12, 300e9, 6_500, (6, 3)),
    r"l40s": Gpu("L40S", 362e12, 48e9, 864e9, 32e9),
}


def gpu_named(model: str) -> Gpu | None:
    """Returns the figures for a GPU model, or None if they are not known."""
    return next((gpu for pattern, gpu in _KNOWN.items() if re.search(pattern, model.lower())), None)

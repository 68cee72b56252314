"""The properties of GPU models. A model that is not recognised is treated as an H100 80GB."""

import re
from typing import NamedTuple


class Profile(NamedTuple):
    """A MIG profile."""

    name: str
    id: int
    slices: int
    slots: int
    starts: tuple[int, ...]
    """The slots in which it can start, in the order in which the driver tries them."""
    memory_mib: int
    multiprocessors: int
    compute_profile_id: int

    @property
    def has_media_engines(self) -> bool:
        return self.name.endswith("+me")


class Engines(NamedTuple):
    copy: int
    decoders: int
    jpeg: int
    optical_flow: int


class Model(NamedTuple):
    architecture: str
    compute_capability: str
    pci_device: str
    pcie_generation: int
    memory_mib: int
    min_watts: int
    max_watts: int
    nvlinks: int
    nvlink_speed: str
    profiles: tuple[Profile, ...]
    unwired_nvlinks: tuple[int, ...] = ()
    """Links of the chip that reach no connector. They are listed, as inactive."""

    @property
    def keeps_mig_mode(self) -> bool:
        """Whether the MIG mode is stored on the GPU. If so, it survives a boot, and changing it needs a reset."""
        return self.architecture == "Ampere"

    def engines(self, profile: Profile) -> Engines:
        extra = int(profile.has_media_engines or profile.slices == 7)
        if self.architecture == "Ampere":
            return Engines(profile.slices, {1: extra, 2: 1, 4: 2, 8: 5}[profile.slots], extra, extra)
        return Engines(8 if profile.slices == 7 else profile.slices, profile.slices, profile.slices, extra)


def _profiles(
    gb: tuple[int, ...], mib: tuple[int, ...], multiprocessors: tuple[int, ...], double_memory_compute_id: int = 7
) -> tuple[Profile, ...]:
    """Memory is given for 1, 2, 4 and 8 slots; multiprocessors for 1g, 1g with double memory, 2g, 3g, 4g and 7g."""
    anywhere = (6, 4, 5, 0, 1, 2, 3)
    return (
        Profile(f"1g.{gb[0]}gb", 19, 1, 1, anywhere, mib[0], multiprocessors[0], 0),
        Profile(f"1g.{gb[0]}gb+me", 20, 1, 1, anywhere, mib[0], multiprocessors[0], 0),
        Profile(f"1g.{gb[1]}gb", 15, 1, 2, (6, 4, 0, 2), mib[1], multiprocessors[1], double_memory_compute_id),
        Profile(f"2g.{gb[1]}gb", 14, 2, 2, (4, 0, 2), mib[1], multiprocessors[2], 1),
        Profile(f"3g.{gb[2]}gb", 9, 3, 4, (4, 0), mib[2], multiprocessors[3], 2),
        Profile(f"4g.{gb[2]}gb", 5, 4, 4, (0,), mib[2], multiprocessors[4], 3),
        Profile(f"7g.{gb[3]}gb", 0, 7, 8, (0,), mib[3], multiprocessors[5], 4),
    )


_AMPERE, _HOPPER, _BLACKWELL = (14, 14, 28, 42, 56, 98), (16, 26, 32, 60, 64, 132), (18, 30, 36, 70, 72, 148)
_A100_40_MIG = _profiles((5, 10, 20, 40), (4864, 9856, 20096, 40320), _AMPERE, 0)
_A100_80_MIG = _profiles((10, 20, 40, 80), (9728, 19968, 40192, 80640), _AMPERE, 0)
_H100_MIG = _profiles((10, 20, 40, 80), (9984, 20096, 40448, 81152), _HOPPER)
_H100_NVL_MIG = _profiles((12, 24, 47, 94), (11008, 22144, 47232, 94848), _HOPPER)
_H200_MIG = _profiles((18, 35, 71, 141), (16384, 33280, 71424, 143360), _HOPPER)
_B200_MIG = _profiles((23, 45, 90, 180), (20992, 45312, 91136, 182784), _BLACKWELL)

_NOT_ON_A_BRIDGE = (4, 5, 10, 11, 16, 17)
_H100 = Model("Hopper", "9.0", "2330", 5, 81559, 200, 700, 18, "26.562", _H100_MIG)
_BY_NAME = {
    r"A100.*40 ?GB": Model("Ampere", "8.0", "20B0", 4, 40960, 100, 400, 12, "25", _A100_40_MIG),
    r"A100": Model("Ampere", "8.0", "20B2", 4, 81920, 100, 400, 12, "25", _A100_80_MIG),
    r"H100.NVL": Model("Hopper", "9.0", "2321", 5, 95830, 200, 400, 12, "26.562", _H100_NVL_MIG, _NOT_ON_A_BRIDGE),
    r"\bH200": Model("Hopper", "9.0", "2335", 5, 143771, 200, 700, 18, "26.562", _H200_MIG),
    r"\bB200": Model("Blackwell", "10.0", "2901", 5, 183359, 200, 1000, 18, "53.125", _B200_MIG),
    # Cards without MIG or NVLink all have the figures of an L40S.
    r"\b(L40S?|L4|A10G?|A40|T4|RTX)\b": Model("Ada Lovelace", "8.9", "26B9", 4, 46068, 100, 350, 0, "", ()),
}


def model_named(name: str) -> Model:
    return next((model for pattern, model in _BY_NAME.items() if re.search(pattern, name, re.IGNORECASE)), _H100)

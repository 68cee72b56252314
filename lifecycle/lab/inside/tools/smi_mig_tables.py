"""Formats the tables of `nvidia-smi mig`."""

from lifecycle.lab.inside.tools.models import Profile
from lifecycle.lab.inside.tools.node import Gpu, Instance


def profiles(gpus: list[Gpu]) -> str:
    heading = [
        "GPU instance profiles:",
        "GPU   Name             ID    Instances   Memory     P2P    SM    DEC   ENC",
        "                             Free/Total   GiB              CE    JPEG  OFA",
    ]
    return _table(75, heading, [_profile_lines(gpu, profile) for gpu in gpus for profile in gpu.model.profiles])


def _profile_lines(gpu: Gpu, profile: Profile) -> list[str]:
    total = 1 if profile.has_media_engines else len(profile.starts)
    free = min(total, len(gpu.free_starts(profile)))
    engines = gpu.model.engines(profile)
    return [
        f"{gpu.index:3}  MIG {profile.name:<14}{profile.id:2}     {free}/{total}        "
        f"{profile.memory_mib / 1024:<11.2f}No     {profile.multiprocessors:<3}{engines.decoders:5}     0",
        f"{engines.copy:61}{engines.jpeg:6}{engines.optical_flow:6}",
    ]


def placements(gpus: list[Gpu]) -> str:
    return "\n".join(
        f"GPU {gpu.index:2} Profile ID {profile.id:2} Placement{'s' if len(profile.starts) > 1 else ' '}: "
        f"{{{','.join(map(str, sorted(profile.starts)))}}}:{profile.slots}"
        for gpu in gpus
        for profile in gpu.model.profiles
    )


def gpu_instances(found: list[tuple[Gpu, Instance]]) -> str:
    heading = [
        "GPU instances:",
        "GPU   Name             Profile  Instance   Placement",
        "                         ID       ID       Start:Size",
    ]
    rows = [
        [
            f"{gpu.index:3}  MIG {instance.profile.name:<16}{instance.profile.id:2}{instance.id:9}"
            f"{instance.start:11}:{instance.profile.slots}"
        ]
        for gpu, instance in found
    ]
    return _table(53, heading, rows)


def compute_instances(found: list[tuple[Gpu, Instance]]) -> str:
    heading = [
        "Compute instances:",
        "GPU     GPU       Name             Profile   Instance   Placement",
        "      Instance                       ID        ID       Start:Size",
        "        ID",
    ]
    rows = [
        [
            f"{gpu.index:3}{instance.id:7}       MIG {instance.profile.name.removesuffix('+me'):<16}"
            f"{instance.profile.compute_profile_id:2}         0          0:{instance.profile.slices}"
        ]
        for gpu, instance in found
    ]
    return _table(66, heading, rows)


def _table(width: int, heading: list[str], rows: list[list[str]]) -> str:
    rule = f"+{'-' * (width + 2)}+"
    lines = [rule, *(f"| {line:<{width}} |" for line in heading), f"|{'=' * (width + 2)}|"]
    for row in rows:
        lines += [*(f"| {line:<{width}} |" for line in row), rule]
    return "\n".join(lines)

"""Simulates ibstat, with one active ConnectX-7 adapter for each RDMA port."""

import zlib

from lifecycle.lab.inside.tools.command import RefusedError, read_options
from lifecycle.lab.inside.tools.node import read_hardware

_ADAPTER = """\
CA '{name}'
\tCA type: MT4129
\tNumber of ports: 1
\tFirmware version: 28.39.1002
\tHardware version: 0
\tNode GUID: {guid}
\tSystem image GUID: {guid}
\tPort 1:
\t\tState: Active
\t\tPhysical state: LinkUp
\t\tRate: 400
\t\tBase lid: {lid}
\t\tLMC: 0
\t\tSM lid: 1
\t\tCapability mask: 0xa751e848
\t\tPort GUID: {guid}
\t\tLink layer: InfiniBand"""


def main(arguments: list[str]) -> int:
    wanted = arguments.pop() if arguments and not arguments[-1].startswith("-") else None
    options = read_options(arguments, "-l --list_of_cas")
    hardware = read_hardware()
    numbers = {f"mlx5_{number}": number for number in range(hardware.get("rdma_ports", 0))}
    if wanted and wanted not in numbers:
        raise RefusedError(255, f"ibpanic: [1] main: '{wanted}' IB device can't be found: No such file or directory")
    server = zlib.crc32(hardware["serial"].encode())
    for name in [wanted] if wanted else sorted(numbers):
        guid, lid = f"0x020000{server:08x}{numbers[name]:02x}", 2 + server % 40_000 + numbers[name]
        print(name if options else _ADAPTER.format(name=name, guid=guid, lid=lid))
    return 0

"""Finds out which local user is at the other end of a loopback connection."""

import os
import socket
import sys
from pathlib import Path

_TABLES = Path("/proc/thread-self/net")
_ESTABLISHED = "01"


def is_another_user(address: str, port: int) -> bool:
    """Returns whether the client at this IPv4 address and port is not seen to be this user's.

    Only Linux lists its sockets with their users. Elsewhere the result is False.
    """
    if sys.platform != "linux":
        return False
    # The kernel prints each 32-bit word of an address in the machine's byte order.
    wanted = f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"
    mapped = f"{0:016X}{int.from_bytes(bytes([0, 0, 255, 255]), sys.byteorder):08X}{wanted}"
    for table, local_address in ((_TABLES / "tcp", wanted), (_TABLES / "tcp6", mapped)):
        rows = map(str.split, table.read_text().splitlines() if table.exists() else ())
        if users := {int(row[7]) for row in rows if row[1] == local_address and row[3] == _ESTABLISHED}:
            return users != {os.geteuid()}
    return True

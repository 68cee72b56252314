"""Two network namespaces with no route out: one for the tools, and one for the hosts. A delay line can join them."""

import contextlib
import fcntl
import os
import select
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.checks import require
from tests import hosts

FAR_END = "10.60.0.2"
ROUND_TRIP = 0.020
_ALL_HOSTS = "10.64.0.0/10"
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def join(near: hosts.Network, far: hosts.Network) -> None:
    """Lays a cable. The far side owns every address in 10.64.0.0/15, and routes to the hosts behind it."""
    _sh(near, f"ip link add far type veth peer name near netns {far.pid}; ip address add 10.60.0.1/30 dev far")
    _sh(far, f"ip address add {FAR_END}/30 dev near; ip link set near up; ip route add local 10.64.0.0/15 dev lo")
    _sh(far, "echo 1 > /proc/sys/net/ipv4/ip_forward")
    _sh(near, f"ip link set far up; ip route add {_ALL_HOSTS} via {FAR_END} metric 2")


@contextlib.contextmanager
def delayed(near: hosts.Network, far: hosts.Network) -> Iterator[float]:
    """Sends all packets through a delay line, as not every kernel has netem. Yields the round trip that it measured."""
    stop = threading.Event()
    with _tun(near, "10.60.1.1") as one, _tun(far, "10.60.1.2") as other, ThreadPoolExecutor(1) as thread:
        carrying = thread.submit(_carry, {one: other, other: one}, stop)
        try:
            _sh(near, f"ip route add {_ALL_HOSTS} dev delay metric 1")
            measured = round_trip(near, far)
            require(ROUND_TRIP <= measured < 2 * ROUND_TRIP, f"the delay line takes {measured * 1000:.1f} ms")
            yield measured
        finally:
            stop.set()
        carrying.result()


def round_trip(near: hosts.Network, far: hosts.Network) -> float:
    """Returns the seconds of the quickest of several TCP handshakes with a host's address."""

    def handshake() -> float:
        start = time.perf_counter()
        with socket.create_connection(listener.getsockname(), timeout=10):
            return time.perf_counter() - start

    with far.inside(lambda: socket.create_server(("10.64.0.1", 0))) as listener:
        return min(near.inside(handshake) for _ in range(10))


@contextlib.contextmanager
def _tun(side: hosts.Network, address: str) -> Iterator[int]:
    """Yields a TUN device. Closing it removes its routes too."""
    device = side.inside(lambda: os.open("/dev/net/tun", os.O_RDWR))
    try:
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", b"delay", _TUN_WITHOUT_HEADER))
        _sh(side, f"ip address add {address}/30 dev delay; ip link set delay txqueuelen 10000 up")
        yield device
    finally:
        os.close(device)


def _carry(other_end: dict[int, int], stop: threading.Event) -> None:
    in_flight: deque[tuple[float, int, bytes]] = deque()
    while not stop.is_set():
        wait = max(0, in_flight[0][0] - time.monotonic()) if in_flight else 0.1
        for device in select.select(list(other_end), [], [], wait)[0]:
            in_flight.append((time.monotonic() + ROUND_TRIP / 2, other_end[device], os.read(device, 2048)))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, device, packet = in_flight.popleft()
            with contextlib.suppress(OSError):  # The other end is not up yet.
                os.write(device, packet)


def _sh(side: hosts.Network, script: str) -> None:
    hosts.run(*side.enter, "sh", "-ec", script)

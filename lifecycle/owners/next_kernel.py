"""Keeps a reboot from taking a GPU node to a kernel that has no driver."""

from collections.abc import Collection

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.node.boot.gpu_driver import check_next_kernel
from lifecycle.sdk.environment import Environment

_SECONDS = 120


def would_lose_gpu_driver(env: Environment, nodes: Collection[str]) -> dict[str, str]:
    """Returns the reason for each node that must not be rebooted. The reboot reports one that does not answer."""
    if not nodes:
        return {}
    program = Program.of(check_next_kernel)
    answers = env.connections.ssh.ask_each(program, {node: {} for node in nodes}, _SECONDS)
    return {
        node: f"a reboot would load no GPU driver: {answer['why']}"
        for node, answer in answers.items()
        if not isinstance(answer, TargetError) and answer["why"]
    }

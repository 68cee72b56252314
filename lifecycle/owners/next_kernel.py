"""Keeps a reboot from taking a GPU node to a kernel that has no driver."""

from collections.abc import Collection
from pathlib import Path

from lifecycle.access.programs import lean_program
from lifecycle.errors import TargetError
from lifecycle.kinds.kernel_args.module_utils import lifecycle_next_kernel
from lifecycle.sdk import probe
from lifecycle.sdk.environment import Environment

PARTS = (Path(lifecycle_next_kernel.__file__), Path(__file__).with_name("next_kernel_agent.py"))
_SECONDS = 120


def would_lose_gpu_driver(env: Environment, nodes: Collection[str]) -> dict[str, str]:
    """Returns the reason for each node that must not be rebooted. The reboot reports one that does not answer."""
    if not nodes:
        return {}
    program = lean_program((Path(probe.__file__), *PARTS), ("check_next_kernel",)) + "\nanswer = check_next_kernel"
    answers = env.connections.ssh.ask_each(program, {node: {} for node in nodes}, _SECONDS)
    return {
        node: f"a reboot would load no GPU driver: {answer['why']}"
        for node, answer in answers.items()
        if not isinstance(answer, TargetError) and answer["why"]
    }

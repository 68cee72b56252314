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


def losing_their_driver(env: Environment, nodes: Collection[str]) -> dict[str, str]:
    """Returns why nodes must not be rebooted. One that does not answer is left to the reboot to report."""
    if not nodes:
        return {}
    program = lean_program((Path(probe.__file__), *PARTS), ("check_next_kernel",)) + "\nanswer = check_next_kernel"
    answers = env.connections.ssh.ask_each(program, {node: {} for node in nodes}, _SECONDS)
    return {
        node: f"a reboot would load no GPU driver: {each['why']}"
        for node, each in answers.items()
        if not isinstance(each, TargetError) and each["why"]
    }

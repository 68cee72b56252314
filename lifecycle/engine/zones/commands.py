"""The worker's end of single commands and requests: those of gates, checks, schedulers and other zones' owners."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lifecycle.access.far import Commands
from lifecycle.errors import TargetError
from lifecycle.site.model import KubernetesAccess

if TYPE_CHECKING:
    from lifecycle.engine.workspace import Context

_CUT_SHORT = "its worker was restarted meanwhile, and it is not known whether the request was carried out"


def run_commands(context: "Context", commands: Commands) -> dict[str, list[Any]]:
    """After a worker's death they are run again. Those that change something then do it or fail, and are read back."""
    transport = context.transport
    listed = {f"{target} {at}": (target, each) for target, its in commands.items() for at, each in enumerate(its)}

    async def carry_out(name: str) -> Any:
        target, command = listed[name]
        return await getattr(transport, command.method)(target, *command.arguments)

    results = transport.each(listed, carry_out)
    return {target: [results[f"{target} {at}"] for at in range(len(its))] for target, its in commands.items()}


def not_again(_context: "Context", targets: Sequence[str], *_: Any) -> dict[str, Any]:
    return dict.fromkeys(targets, TargetError(_CUT_SHORT))


def post(context: "Context", switches: Sequence[str], path: str, request: Any, timeout: float) -> dict[str, Any]:
    try:
        return {switches[0]: context.switch_apis.post(switches[0], path, request, timeout)}
    except TargetError as error:
        return {switches[0]: error}


def ask_kubernetes(
    context: "Context", _: Sequence[str], access: KubernetesAccess, method: str, path: str, options: dict[str, Any]
) -> dict[str, Any]:
    try:
        response = context.kubernetes(access).send(method, path, **options)
    except TargetError as error:
        return {access.controller: error}
    return {access.controller: (response.status_code, response.headers.get("Content-Type", ""), response.content)}

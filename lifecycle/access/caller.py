"""What it takes to call programs on devices. The transport is one such caller, and a user's Ansible is another."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Protocol, TypeVar

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError

ResultT = TypeVar("ResultT")


class Caller(Protocol):
    """`Transport` describes these methods."""

    async def answer_of(self, target: str, program: Program, request: Any, timeout: float) -> Any: ...

    def ask_each(self, program: Program, requests: Mapping[str, Any], timeout: float) -> dict[str, Any]: ...

    def each(
        self, targets: Collection[str], work: Callable[[str], Awaitable[ResultT]]
    ) -> dict[str, ResultT | TargetError]: ...

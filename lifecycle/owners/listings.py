"""Keeps each node's last list of all that it has, so that a list is read and sent as seldom as possible."""

import asyncio
import functools
import sys
from collections.abc import Mapping
from typing import Any

from lifecycle.kinds.probe import listing_request, survey_program
from lifecycle.sdk.document import Address, Fields
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Listing

_Digest = tuple[str, str]
"""A kind, and a digest of its list."""


class NodeListings:
    def __init__(self, env: Environment, timeout: float) -> None:
        self._env, self._timeout = env, timeout
        self._last: dict[str, dict[str, tuple[Any, str]]] = {}
        """By node and kind, the stamp and the text of the last list."""
        self._by_digest: dict[_Digest, str] = {}
        self._being_fetched: dict[_Digest, asyncio.Event] = {}

    def request_for(self, node: str) -> dict[str, Any]:
        return listing_request({kind: stamp for kind, (stamp, _) in self._last.get(node, {}).items()})

    async def listing_in(self, answer: Mapping[str, Any], node: str) -> Listing:
        """Takes the answer to `request_for`. If it has a digest that is new, this asks the node for the list."""
        known, by_others = self._last.setdefault(node, {}), {}
        for kind, found in answer.get("kinds", {}).items():
            listed = (
                await self._with_items(node, kind, found) if found["items"] is None and "digest" in found else found
            )
            if "unreadable" in listed:
                return Listing(error=listed["unreadable"], is_optional=True)
            if listed["items"] is not None:
                # Interned, since most nodes of a fleet have the same list.
                known[kind] = listed["stamp"], sys.intern(listed["items"])
            by_others.update({(kind, key): who for key, who in listed["by_others"].items()})
        if "unreadable" in answer:
            return Listing(error=answer["unreadable"], is_optional=True)
        return Listing(_state_of(tuple((kind, known[kind][1]) for kind in answer["kinds"])), by_others)

    async def _with_items(self, node: str, kind: str, listed: Mapping[str, Any]) -> Mapping[str, Any]:
        digest = kind, listed["digest"]
        if is_fetched := self._being_fetched.get(digest):
            await is_fetched.wait()
        elif digest not in self._by_digest:
            self._being_fetched[digest] = asyncio.Event()
            try:
                return await self._fetch(node, kind)
            finally:
                self._being_fetched.pop(digest).set()
        # If the first node has failed, the others ask at once, and do not wait for one another.
        return (
            {**listed, "items": self._by_digest[digest]} if digest in self._by_digest else await self._fetch(node, kind)
        )

    async def _fetch(self, node: str, kind: str) -> Mapping[str, Any]:
        program = survey_program((), with_listing=True)
        request = {"read": [], "list": {kind: listing_request({kind: {}})[kind]}}
        answer = (await self._env.connections.ssh.answer_of(node, program, request, self._timeout))["listing"]
        listed: Mapping[str, Any] = answer if "unreadable" in answer else answer["kinds"][kind]
        # The digest that came with the list, since the node may have changed after it gave the first.
        if listed.get("digest"):
            self._by_digest[kind, listed["digest"]] = sys.intern(listed["items"])
        return listed


@functools.lru_cache(maxsize=64)
def _state_of(texts: tuple[tuple[str, str], ...]) -> dict[Address, Fields]:
    items = ((kind, *line.split(" ", 1)) for kind, text in texts for line in text.splitlines())
    return {(kind, key): {"version": version} for kind, key, version in items}

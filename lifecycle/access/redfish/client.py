"""Reads resources and collections from one BMC, and sends it writes."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lifecycle.access.errors import COMMAND_IS_ENDING
from lifecycle.access.redfish.cache import Cache
from lifecycle.access.redfish.channel import Answer
from lifecycle.access.redfish.documents import Resource, at, identity, objects, path_of
from lifecycle.access.redfish.errors import FailingBmcError, MissingError, UnreadableError
from lifecycle.access.redfish.session import Session
from lifecycle.errors import TargetError
from lifecycle.host.lease import Lease
from lifecycle.host.waiting import poll

ValueT = TypeVar("ValueT")
MAX_REQUESTS = 2000
MAX_FAILURES = 8
# Two minutes in all, which is twice what an iDRAC10 can take after a power-off.
NOT_READY_PAUSES = (1.0, 2.0, 4.0, 8.0, 15.0, 15.0, 15.0, 15.0, 15.0, 15.0, 15.0)
_MAX_PAGES = 100


@dataclass
class Listing:
    """The members of a collection that could be read."""

    members: list[Resource] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """The errors that may have left members out."""


class Redfish:
    """A client for one piece of work on one BMC.

    It fetches nothing twice, unless something has been written or the caller asks for a `fresh` copy.
    """

    def __init__(self, node: str, session: Session, cache: Cache, interrupted: threading.Event, lease: Lease) -> None:
        self._lease = lease
        self._node = node
        self._session = session
        self._cache = cache
        self._interrupted = interrupted
        self._seen: dict[str, Resource | UnreadableError] = {}
        self._listings: dict[str, Listing] = {}
        self._requests = self._failures = 0
        self._has_written = False

    @property
    def service(self) -> Resource:
        """The service root."""
        return self._session.service()

    def get(self, path: str, *, fresh: bool = False) -> Resource:
        """Returns a resource, or raises UnreadableError."""
        key = identity(path)
        if fresh or key not in self._seen:
            try:
                self._seen[key] = self._fetch(path, use_cache=not fresh and not self._has_written)
            except UnreadableError as error:
                self._seen[key] = error
        if isinstance(found := self._seen[key], UnreadableError):
            raise found
        return found

    def listing(self, link: Any) -> Listing:
        """Returns the members of a collection from all its pages, or of an array of links, without repeats."""
        if not (path := path_of(link)):
            return self._read_members(objects(link))
        if (key := identity(path)) not in self._listings:
            entries, gaps = self._entries(path)
            self._listings[key] = self._read_members(entries)
            self._listings[key].gaps += gaps
        return self._listings[key]

    def members(self, link: Any) -> list[Resource]:
        """Returns all members of a collection. Raises UnreadableError if any may be missing."""
        listing = self.listing(link)
        if listing.gaps:
            raise UnreadableError(listing.gaps[0])
        return listing.members

    def systems(self) -> list[Resource]:
        """Returns the systems, with the host first. A GPU baseboard is a system of its own, but has no BIOS."""
        found = self.listing(self.service.get("Systems"))
        systems = sorted(found.members, key=lambda system: ("Bios" not in system, "Boot" not in system))
        if found.gaps and not (systems and "Bios" in systems[0]):
            raise TargetError(found.gaps[0])
        if not systems:
            raise TargetError("the BMC lists no system")
        self._session.host_path = path_of(systems[0])
        return systems

    def system_errors(self) -> list[str]:
        """Returns the errors that may have left some systems out of `systems`."""
        return self.listing(self.service.get("Systems")).gaps

    def host(self, *, fresh: bool = False) -> Resource:
        """Returns the system that is the server itself."""
        return self.get(self._session.host_path or self.systems()[0]["@odata.id"], fresh=fresh)

    def load_once(self, key: Hashable, load: Callable[[], ValueT]) -> ValueT:
        """Returns something that is the same on many BMCs. Only the first caller for each `key` runs `load`."""
        return self._cache.load_once(key, load)

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None, *, retry: bool = True
    ) -> Answer:
        """Sends a request past the cache, and returns the answer whatever its status."""
        # Work that has begun to change a server goes on, so that a power cycle does not end with it off.
        if self._interrupted.is_set() and not self._has_written:
            raise TargetError(COMMAND_IS_ENDING)
        self._requests += 1
        if self._requests > MAX_REQUESTS:
            raise TargetError(f"the reading is still not complete after {MAX_REQUESTS} requests")
        self._session.service()
        if method != "GET":
            return poll(
                lambda: self._write(method, path, body, headers, retry),
                until=lambda answer: not answer.is_not_ready,
                every=NOT_READY_PAUSES if retry else (),
            )
        answer = self._session.request(method, path, body, headers, retry=retry)
        if retry and (answer.status == 429 or answer.status >= 500):
            self._failures += 1
            if self._failures >= MAX_FAILURES:
                raise FailingBmcError(f"it keeps failing, most recently with {answer.complaint}")
        return answer

    def _write(self, method: str, path: str, body: Any, headers: Mapping[str, str] | None, retry: bool) -> Answer:
        self._lease.wait()
        self._has_written, self._seen, self._listings = True, {}, {}
        return self._session.request(method, path, body, headers, retry=retry)

    def _fetch(self, path: str, *, use_cache: bool) -> Resource:
        key = (self._node, identity(path))
        cached_answer = self._cache.get(key) if use_cache else None
        answer = self.request(
            "GET", path, headers={"If-None-Match": cached_answer.headers["ETag"]} if cached_answer else {}
        )
        if answer.status == 404 and path.endswith("/"):
            answer = self.request("GET", path.rstrip("/"))
        elif answer.status == 406:  # Registries may be stored only in compressed form.
            answer = self.request("GET", path, headers={"Accept-Encoding": "gzip"})
        if cached_answer and answer.status == 304:
            answer = cached_answer
        elif use_cache:
            self._cache.put(key, answer)
        if answer.status in (404, 410):
            raise MissingError(f"{path} leads nowhere")
        if not answer.ok:
            raise UnreadableError(f"cannot read {path}: {answer.complaint}")
        if not isinstance(resource := answer.json(), dict):
            raise UnreadableError(f"{path} is not a Redfish resource")
        etag = answer.headers.get("ETag")
        return resource | {"@odata.id": path_of(resource) or path} | ({"@odata.etag": etag} if etag else {})

    def _entries(self, path: str) -> tuple[list[Resource], list[str]]:
        """Returns the entries on all pages of a collection, and the error that cut them short, if any."""
        page = self._first_page(path)
        count, entries, visited = page.get("Members@odata.count"), [], {identity(path)}
        while True:
            entries += objects(page.get("Members"))
            next_link = page.get("Members@odata.nextLink") or page.get("@odata.nextLink")
            if not isinstance(next_link, str) or identity(next_link) in visited:
                return entries, []
            visited.add(identity(next_link))
            try:
                if len(visited) > _MAX_PAGES:
                    raise UnreadableError(f"{path} has more than {_MAX_PAGES} pages")
                page = self.get(next_link)
            except UnreadableError as error:
                has_all = count == len({identity(path_of(entry) or "") for entry in entries})
                return entries, [] if has_all else [str(error)]

    def _first_page(self, path: str) -> Resource:
        """Returns a collection's first page, with its members expanded if the BMC can do that.

        An expanded page is never cached, because its ETag may cover only the list.
        """
        expand_support = at(self.service, "ProtocolFeaturesSupported", "ExpandQuery")
        scope = "." if at(expand_support, "NoLinks") else "*" if at(expand_support, "ExpandAll") else None
        if not scope or not self._session.supports_expand or "?" in path or identity(path) in self._seen:
            return self.get(path)
        query = f"?$expand={scope}" + ("($levels=1)" if at(expand_support, "Levels") else "")
        try:
            answer = self.request("GET", path + query, retry=False)
        except UnreadableError:
            return self.get(path)
        if answer.ok and isinstance(page := answer.json(), dict):
            count = page.get("Members@odata.count")
            is_truncated = isinstance(count, int) and count > len(objects(page.get("Members")))
            return self.get(path) if is_truncated and "Members@odata.nextLink" not in page else page
        page = self.get(path)
        self._session.supports_expand = False
        return page

    def _read_members(self, entries: list[Resource]) -> Listing:
        found: dict[str, Resource] = {}
        gaps: dict[str, None] = {}
        for entry in entries:
            if not (path := path_of(entry)):
                gaps["a member of a collection has no link"] = None
                continue
            if "Id" in entry and "@odata.type" in entry:
                self._seen.setdefault(identity(path), entry)
            try:
                found[identity(path)] = self.get(path)
            except UnreadableError as error:
                gaps[str(error)] = None
        return Listing(list(found.values()), list(gaps))

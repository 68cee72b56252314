"""Kubernetes objects as JSON, of any kind that the server has."""

import json
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx2 as httpx
from lightkube import ConfigError

from lifecycle.errors import TargetError
from lifecycle.host.lease import Lease
from lifecycle.schedulers.kubernetes.connection import Connection

Object = dict[str, Any]
Far = Callable[[str, str, dict[str, Any]], tuple[int, str, bytes]]
"""Has a worker make a request."""
MANAGER = "lifecycle"
_PAGE = 500
_THROTTLED_TRIES = 5


class ApiError(TargetError):
    """The server answered, and said no."""

    def __init__(self, code: int, status: Object) -> None:
        super().__init__(status.get("message") or f"Kubernetes answered with status {code}")
        self.code = code
        self.causes: list[Object] = (status.get("details") or {}).get("causes") or []


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str
    is_namespaced: bool

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        within = ("namespaces", namespace) if namespace and self.is_namespaced else ()
        parts = (*within, self.plural, *filter(None, [name]))
        return "/".join((_root_of(self.api_version), *(quote(part, safe="") for part in parts)))


NODE = Kind("v1", "Node", "nodes", False)
POD = Kind("v1", "Pod", "pods", True)
NAMESPACE = Kind("v1", "Namespace", "namespaces", False)


class KubernetesApi:
    """Methods raise TargetError, and may be called from any thread."""

    def __init__(self, connect: Callable[[], Connection], lease: Lease | None = None, far: Far | None = None) -> None:
        self._connect, self._lease, self._far = connect, lease or Lease(), far
        self._connection: Connection | None = None
        self._lock = threading.Lock()
        self._kinds: dict[tuple[str, str], Kind] = {}

    def close(self) -> None:
        """The next request reads the credentials again."""
        with self._lock:
            connection, self._connection = self._connection, None
            self._kinds = {}
        if connection:
            connection.close()

    def kind(self, api_version: str, name: str) -> Kind | None:
        """None if the server does not have it, or not yet."""
        if (api_version, name) not in self._kinds:
            self._kinds |= {(api_version, each.name): each for each in self._kinds_in(api_version, "get")}
        return self._kinds.get((api_version, name))

    def kind_in_any_version(self, api_version: str, name: str) -> Kind | None:
        """An object outlives the version that it was written in."""
        if (kind := self.kind(api_version, name)) or "/" not in api_version:
            return kind
        group = self._unless_missing("GET", f"/apis/{api_version.partition('/')[0]}") or {}
        return next(filter(None, (self.kind(each["groupVersion"], name) for each in group.get("versions", ()))), None)

    def deletable_kinds(self, but_in_groups: Collection[str]) -> list[Kind]:
        groups = [each for each in self.request("GET", "/apis")["groups"] if each["name"] not in but_in_groups]
        versions = ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]
        return [kind for version in versions for kind in self._kinds_in(version, "deletecollection")]

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Object | None:
        return self._unless_missing("GET", kind.path(namespace, name))

    def each(self, kind: Kind, namespace: str | None = None, **selectors: str) -> Iterator[Object]:
        query = {"limit": str(_PAGE), **selectors}
        while True:
            page = self.request("GET", kind.path(namespace), query=query)
            yield from page["items"] or ()
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def apply(self, kind: Kind, manifest: Object, *, manager: str = MANAGER, dry_run: bool = False) -> Object:
        """Server-side, taking over the fields from whoever has set them."""
        metadata = manifest["metadata"]
        query = {"fieldManager": manager, "force": "true", "fieldValidation": "Strict"}
        query |= {"dryRun": "All"} if dry_run else {}
        path = kind.path(metadata.get("namespace"), metadata["name"])
        return self.request("PATCH", path, manifest, query, "application/apply-patch+yaml")

    def merge(
        self, kind: Kind, name: str, patch: Object, *, namespace: str | None = None, dry_run: bool = False
    ) -> Object:
        query = {"fieldManager": MANAGER} | ({"dryRun": "All"} if dry_run else {})
        return self.request("PATCH", kind.path(namespace, name), patch, query, "application/merge-patch+json")

    def delete(self, kind: Kind, found: Object) -> None:
        """That very object, and not a later one of its name."""
        metadata = found["metadata"]
        options = {"preconditions": {"uid": metadata["uid"]}, "propagationPolicy": "Background"}
        self._unless_missing("DELETE", kind.path(metadata.get("namespace"), metadata["name"]), options)

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        for tries_left in reversed(range(_THROTTLED_TRIES)):
            response = self.send(method, path, content=content, params=query, headers={"Content-Type": content_type})
            # A refused eviction has this code too, but comes as JSON.
            is_throttled = response.status_code == 429 and "json" not in response.headers.get("Content-Type", "")
            if not (is_throttled and tries_left):
                break
            time.sleep(1)
        try:
            answer: Object = response.json()
        except ValueError:
            answer = {"message": " ".join(response.text.split())[:200]}
            if response.is_success:
                raise TargetError(f"{path} did not answer as Kubernetes would: {answer['message']}") from None
        if not response.is_success:
            raise ApiError(response.status_code, answer)
        return answer

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        self._lease.wait()
        if self._far:
            status, media_type, content = self._far(method, path, options)
            return httpx.Response(status, headers={"Content-Type": media_type}, content=content)
        with self._lock:
            connection = self._connection = self._connection or self._connect()
        try:
            response = connection.client.request(method, path, **options)
        except (httpx.HTTPError, httpx.InvalidURL, ConfigError, OSError, RuntimeError) as error:
            why = connection.why_it_failed(error)
            self.close()
            raise TargetError(why) from None
        if response.status_code == 401:
            self.close()
            raise TargetError(f"Kubernetes at {connection.server} does not accept the credentials")
        return response

    def _kinds_in(self, api_version: str, verb: str) -> list[Kind]:
        try:
            listing = self._unless_missing("GET", _root_of(api_version)) or {}
        except ApiError as error:
            raise ApiError(error.code, {"message": f"{api_version}: {error}"}) from None
        return [
            Kind(api_version, each["kind"], each["name"], each["namespaced"])
            for each in listing.get("resources", ())
            if "/" not in each["name"] and verb in each["verbs"]
        ]

    def _unless_missing(self, method: str, path: str, body: Object | None = None) -> Object | None:
        try:
            return self.request(method, path, body)
        except ApiError as error:
            if error.code != 404:
                raise
            return None


def _root_of(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"

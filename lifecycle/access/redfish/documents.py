"""Finds things in Redfish resources, where any property may be missing, null or of another type."""

from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

Resource = dict[str, Any]


def at(value: Any, *keys: str) -> Any:
    """Returns the value under the nested keys, or None if any level is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Resource]:
    """Returns the objects in an array. One object counts as an array of one."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def path_of(link: Any) -> str | None:
    """Returns the `@odata.id` of a link or a resource, if it has one."""
    path = at(link, "@odata.id")
    return path if isinstance(path, str) and path else None


@lru_cache(maxsize=4096)
def request_target(link: str) -> str:
    """Returns a link's path and query. Any host in it is dropped, because only the BMC itself is ever asked."""
    parts = urlsplit(link)
    return quote(parts.path + (f"?{parts.query}" if parts.query else ""), safe="%/:=&?$()*,;@+!'")


def identity(link: str) -> str:
    """Returns a key that is the same for all spellings of a link. Some BMCs vary the case and the trailing slash."""
    path, mark, query = request_target(link).partition("?")
    return path.lower().rstrip("/") + mark + query

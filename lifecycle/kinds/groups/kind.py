"""Local groups as resources."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from lifecycle.kinds.dependent_files import unchanged_dependent_files, why_files_lose_owner
from lifecycle.names import brief
from lifecycle.node.groups.read import read_groups
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.kind import (
    BuildInputs,
    Declaration,
    Entry,
    Kind,
    Probe,
    Reading,
    ResourceSnapshot,
    RevertScope,
    Settings,
)
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import matching

AccountName = Annotated[
    str,
    matching(r"[A-Za-z_][\w.-]{0,31}", "a user's or group's name", "Use up to 32 letters, digits, '.', '_' and '-'."),
]
AccountNumber = Annotated[int, Field(ge=0, le=2**32 - 2)]


class GroupEntry(Entry):
    gid: AccountNumber = 0

    @classmethod
    def from_text(cls, text: str) -> Any:
        if text != "present" and not text.isdigit():
            raise ProblemError("a group is its gid, or `present`", "Write it like `ml: 5000`.")
        return {} if text == "present" else {"gid": text}


def group_resource(name: str, gid: int | None = None) -> Resource:
    return Resource({} if gid is None else {"gid": gid}, claims=(f"group:{name}",))


@dataclass(frozen=True, eq=False)
class _SomeOf:
    """Equals any list that has only these names, since a run may have stopped before it added them all."""

    names: frozenset[str]

    def __eq__(self, other: object) -> bool:
        return other is None or (isinstance(other, list) and self.names.issuperset(other))

    def __hash__(self) -> int:
        return hash(self.names)


def _refusal(wanted: Resource, reading: Reading) -> str | None:
    if reading["gid"] is not None and not reading["is_local"]:
        return "it comes from a directory such as LDAP or sssd; change it there"
    if reading["gid"] == 0:
        return "root's group must stay as it is"
    if wanted.fields and reading["gid_holder"]:
        return f"gid {wanted.fields['gid']} is in use by {reading['gid_holder']}"
    return str(reading["obstacle"] or "") or None


def _notes(wanted: Resource, reading: Reading) -> tuple[str, ...]:
    if reading["gid"] is None:
        return ()
    notes = [f"files keep gid {reading['gid']}"]
    if wanted.fields and reading["primary_of"]:
        notes.append(f"it is the primary group of {brief(reading['primary_of'])}, whose gid changes with it")
    return tuple(notes)


def _members_to_add(group: str, work: Document) -> list[str]:
    """Returns a removed group's members, except those that their own restore adds and that may not exist yet."""
    users = {name: user.fields or {} for (kind, name), user in work.items() if kind == "users"}
    members = work["groups", group].payload.get("members", [])
    return [member for member in members if group not in users.get(member, {}).get("groups", ())]


def _leaves(user: Resource | None, group: str) -> bool:
    return user is not None and (user.fields is None or group not in user.fields.get("groups", [group]))


def _build(key: str, settings: Settings, _: BuildInputs) -> Document:
    return {(Groups.name, key): group_resource(key, **settings)}


class Groups(Kind):
    name = "groups"
    declaration = Declaration(AccountName, GroupEntry, _build)
    probe = Probe(read_groups)
    # Created before the users and files that name them, and removed after those.
    tasks: ClassVar = {26: "present.yaml", 58: "absent.yaml"}

    def revert_scope(self, work: Document) -> RevertScope:
        return RevertScope(files=("/etc/passwd", "/etc/group", "/etc/gshadow") if self.resources_in(work) else ())

    def may_lock_out(self, work: Document) -> bool:
        """Returns whether a group is removed, since sshd and sudo may admit our login through a group."""
        return any(resource.fields is None for resource in self.resources_in(work).values())

    def scan_request(self, wanted: Resource) -> Fields:
        return {"must_go": wanted.fields is None, "gid": (wanted.fields or {}).get("gid")}

    snapshot_request = scan_request

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if reading["gid"] is None:
            return None
        if wanted.fields is None:
            return {"gid": reading["gid"]} | ({"members": sorted(reading["members"])} if reading["members"] else {})
        return {} if wanted.fields == {} else {"gid": reading["gid"]}

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        fields = None if reading["gid"] is None else {"gid": reading["gid"]}
        before = Resource(fields, {"members": reading["members"]} if wanted.fields is None else {})
        if self.observed(wanted, reading) == wanted.fields:
            return ResourceSnapshot(before)
        return ResourceSnapshot(before, refused=_refusal(wanted, reading), notes=_notes(wanted, reading))

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        refused = {}
        for name, resource in self.resources_in(work).items():
            now = readings[self.name, name]["gid"]
            gid = None if resource.fields is None else resource.fields.get("gid", now)
            if now not in (None, gid) and (paths := unchanged_dependent_files(resource, work, readings)):
                refused[self.name, name] = why_files_lose_owner(paths, "group", gid)
        for name in (name for name, resource in self.resources_in(work).items() if resource.fields is None):
            members = readings[self.name, name]["members"]
            if staying := [member for member in members if not _leaves(work.get(("users", member)), name)]:
                refused[self.name, name] = (
                    f"it still has the members {brief(staying)}; take it out of their `groups`, "
                    f"or run `gpasswd --delete USER {name}` for those that were added by hand"
                )
            if users := [user for user in readings[self.name, name]["primary_of"] if ("users", user) not in work]:
                refused[self.name, name] = f"it is the primary group of {brief(users)}, and cannot be removed"
        return refused

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        """Returns the members of each new group: those that the same step adds, unless packages can add others."""
        if any(kind == "packages" for kind, _ in changes):
            return {}
        users = {
            name: (user.fields or {}).get("groups", ()) for (kind, name), user in changes.items() if kind == "users"
        }
        return {
            (self.name, name): {"members": _SomeOf(frozenset(user for user, groups in users.items() if name in groups))}
            for name in self.resources_in(changes)
            if (self.name, name) in before and before[self.name, name].fields is None
        }

    def variables(self, work: Document) -> dict[str, Any]:
        groups = self.resources_in(work)
        variables = {
            "present": [
                {"name": name, "members": _members_to_add(name, work)} | resource.fields
                for name, resource in groups.items()
                if resource.fields is not None
            ],
            "absent": [name for name, resource in groups.items() if resource.fields is None],
        }
        return {name: value for name, value in variables.items() if value}


KIND = Groups()

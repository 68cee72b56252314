"""Local accounts as resources."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, ClassVar

from lifecycle.kinds.dependent_files import unchanged_dependent_files, why_files_lose_owner
from lifecycle.kinds.users.declared import DECLARATION
from lifecycle.node.users.read import read_users
from lifecycle.node.users.write import write_users
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.kind import Kind, Probe, Reading, ResourceSnapshot, RevertScope, Writer
from lifecycle.sdk.snapshot import MissingPrerequisite

_TABLES = tuple(f"/etc/{name}" for name in ("passwd", "shadow", "group", "gshadow", "subuid", "subgid"))
_PASSWORD = frozenset({"password"})
_NEW_USER: Fields = {"shell": "/bin/bash", "comment": "", "groups": [], "password": None}


def _is_undoing(resource: Resource) -> bool:
    """Returns whether the resource is the snapshot of an account that did not exist."""
    return resource.fields is None and "made_group" in resource.payload


class Users(Kind):
    name = "users"
    declaration = DECLARATION
    probe = Probe(read_users)
    # Created before the files that they own, and removed after their services and keys.
    tasks: ClassVar = {
        27: Writer("Create and change users", write_users, "present"),
        57: Writer("Remove users", write_users, "absent"),
    }
    keys_are_accounts = True

    def revert_scope(self, work: Document) -> RevertScope:
        return RevertScope(files=_TABLES if self.resources_in(work) else ())

    def snapshot_request(self, wanted: Resource) -> Fields:
        if _is_undoing(wanted):
            return {"is_undoing": True, "home": wanted.payload.get("home"), "found": wanted.payload.get("found", [])}
        asked = {name: value for name, value in (wanted.fields or {}).items() if name != "password"}
        return asked | {"is_present": wanted.fields is not None}

    def scan_request(self, wanted: Resource) -> Fields:
        if _is_undoing(wanted):
            return self.snapshot_request(wanted)
        return {name: value for name, value in (wanted.fields or {}).items() if name == "group"}

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if reading["is_remote"]:
            return {"source": "a directory"}
        if reading["fields"] is None:
            return None
        if _is_undoing(wanted):
            return {
                name: value for name, value in (reading["fields"] | reading["given_since"]).items() if value is not None
            }
        return {name: reading["fields"][name] for name in (("uid", "home") if wanted.fields is None else wanted.fields)}

    def hidden_fields(self, reading: Reading) -> frozenset[str]:
        return _PASSWORD

    def data_left(self, wanted: Resource, reading: Reading) -> str | None:
        return ", ".join(reading.get("left", ())) or None

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        refused, notes = _refusal(wanted.fields, reading), tuple(_notes(wanted, reading))
        if reading["fields"] is None:
            home = [reading["home"]] if reading["home_owner"] is not None else []
            made = {
                "made_group": not reading["has_own_group"] and "group" not in (wanted.fields or {}),
                "home": reading["home"],
                "found": [*home, *reading["spool_files"]],
                "gets_groups": bool(reading["gets_groups"]),
            }
            return ResourceSnapshot(Resource(None, made, hidden=_PASSWORD), refused=refused, notes=notes)
        # The password comes back only with a removed account. Otherwise it is the user's own to change.
        fields = {
            name: value for name, value in reading["fields"].items() if name != "password" or wanted.fields is None
        }
        before = Resource(fields, {"to_recreate": reading["to_recreate"]}, hidden=_PASSWORD)
        return ResourceSnapshot(before, refused=refused, notes=notes)

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        has_packages = any(kind == "packages" and resource.fields for (kind, _), resource in work.items())
        present = {address for address, resource in work.items() if resource.fields is not None}
        refused: dict[Address, str] = {}
        for name, resource in self.resources_in(work).items():
            reading, shell = readings[self.name, name], (resource.fields or {}).get("shell")
            if why := _in_use(resource, reading, work, readings):
                refused[self.name, name] = why
                continue
            if "to_recreate" in resource.payload:  # A restore creates its own group, and accepts any shell.
                continue
            missing = reading["missing_groups"]
            coming = {key for kind, key in present if kind == "groups" or (kind == "users" and key != name)}
            if remote := [group for group in reading["remote_groups"] if group not in missing]:
                refused[self.name, name] = f"the group {remote[0]} comes from a directory; add the user to it there"
            elif (lacking := [group for group in missing if group not in coming]) and not has_packages:
                refused[self.name, name] = MissingPrerequisite(
                    f"there is no group {lacking[0]}; declare it under `groups`"
                )
            elif reading["lacks_shell"] and not has_packages and ("files", shell) not in present:
                refused[self.name, name] = MissingPrerequisite(f"the shell {shell} is not installed")
        return refused

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        implied = {}
        for name, resource in self.resources_in(changes).items():
            snapshot = before.get((self.name, name))
            if (
                resource.fields is not None
                and snapshot
                and _is_undoing(snapshot)
                and "to_recreate" not in resource.payload
            ):
                unknown = {*resource.fields, "groups"} if snapshot.payload.get("gets_groups") else set(resource.fields)
                implied[self.name, name] = {field: value for field, value in _NEW_USER.items() if field not in unknown}
        return implied

    def when_dropped(self, original: Resource, declared: Fields | None) -> Resource:
        """Returns the snapshot without the fields that were never declared, if the account existed before.

        In an account that we created, a password or undeclared groups count as a hand edit.
        """
        if _is_undoing(original) and declared is not None:
            has_groups = "groups" in declared or original.payload.get("gets_groups")
            return replace(original, last_written={"password": None} | ({} if has_groups else {"groups": []}))
        if original.fields is None or declared is None or "password" in original.fields:
            return original
        fields = {name: value for name, value in original.fields.items() if name in declared}
        return replace(original, fields=fields, payload=original.payload | {"all_fields": original.fields})

    def variables(self, work: Document) -> dict[str, Any]:
        by_state: dict[str, list[dict[str, Any]]] = {}
        for name, resource in self.resources_in(work).items():
            state = "absent" if resource.fields is None else "present"
            by_state.setdefault(state, []).append({"name": name, "fields": resource.fields} | resource.payload)
        return by_state


def _refusal(wanted: Fields | None, reading: Reading) -> str | None:
    now, home_owner = reading["fields"], reading["home_owner"]
    if reading["is_remote"]:
        return "it comes from a directory such as LDAP or sssd; change it there"
    if now is None and wanted is None:
        return None
    changing = {name for name, value in (wanted or {}).items() if now is None or now[name] != value}
    if reading["obstacle"]:
        return str(reading["obstacle"])
    if wanted and "uid" in changing and reading["uid_holder"]:
        return f"uid {wanted['uid']} is in use by {reading['uid_holder']}"
    if now is None:
        if home_owner and home_owner != (wanted or {}).get("uid"):
            return f"{reading['home']} is there and belongs to uid {home_owner}; state that uid, or move it away"
        return None
    if (what := _change_needing_idle_account(wanted, now)) and (now["uid"] == 0 or reading["is_login"]):
        return f"root and the account that lifecycle logs in with cannot be {what}"
    if "home" in changing and home_owner is None:
        return f"{reading['home']} does not exist, and a home is never moved; copy it there first"
    return None


def _change_needing_idle_account(wanted: Fields | None, now: Fields) -> str | None:
    """Returns what is done to the account, such as "removed", if it must have no processes for that."""
    if wanted is None:
        return "removed"
    return next((f"given another {name}" for name in ("uid", "home") if wanted.get(name, now[name]) != now[name]), None)


def _in_use(wanted: Resource, reading: Reading, work: Document, readings: Mapping[Address, Reading]) -> str | None:
    """Returns why processes or managed files prevent the change, unless the rest of the work removes them."""
    now = reading["fields"]
    if now is None or not (what := _change_needing_idle_account(wanted.fields, now)):
        return None
    stopping = {
        key
        for (kind, key), resource in work.items()
        if kind == "services" and (resource.fields or {}).get("state") != "running"
    }
    if staying := [process for process in reading["processes"] if process["service"] not in stopping][:3]:
        names = (
            process["name"] + (f" of the service {process['service']}" if process["service"] else "")
            for process in staying
        )
        return (
            f"it cannot be {what} while it has processes: {', '.join(names)}; "
            "end them first, or declare their service `stopped` in the same apply"
        )
    paths, uid = unchanged_dependent_files(wanted, work, readings), (wanted.fields or {}).get("uid", now["uid"])
    if wanted.fields is None:
        return why_files_lose_owner(paths, "owner", None) if paths else None
    # usermod gives the new uid to the files in the home.
    outside = [path for path in paths if not PurePosixPath(path).is_relative_to(reading["home"])]
    return why_files_lose_owner(outside, "owner", uid) if outside and uid != now["uid"] else None


def _notes(wanted: Resource, reading: Reading) -> Iterator[str]:
    """Yields what the shadow tools do besides the account's own fields."""
    name, now, fields = reading["name"], reading["fields"], wanted.fields
    if now is None and fields is not None:
        made = {
            f"the group {name}": not reading["has_own_group"] and "group" not in fields,
            reading["home"]: reading["home_owner"] is None,
            "a mailbox": reading["gets_mailbox"],
            "subordinate ids": reading["gets_subordinate_ids"],
        }
        if any(made.values()):
            yield f"also makes {', '.join(what for what, is_made in made.items() if is_made)}"
        if reading["gets_groups"] and "groups" not in fields:
            yield f"useradd also adds it to {reading['gets_groups']}"
    elif now and fields is None:
        if wanted.payload.get("made_group"):
            yield f"also removes the group {name}, unless it has members"
        if reading.get("given_since", {}).get("password"):
            yield "also removes the password that it has been given"
        if now["groups"]:
            yield f"also takes it out of {', '.join(now['groups'])}"
        home = [now["home"]] if reading["to_recreate"]["has_home"] else []
        if staying := [*home, *reading["spool_files"]]:
            yield f"keeps {', '.join(staying)}"
    elif now and fields:
        if fields.get("uid", now["uid"]) != now["uid"]:
            yield f"also gives the new uid to its files in {reading['home']} and to its mailbox, and to no others"
        if fields.get("group", now["group"]) != now["group"]:
            yield f"also gives the new group to the files in {reading['home']} that have the old one"


KIND = Users()

"""Turns a declared user into resources: the account, its own group and its keys."""

from dataclasses import replace

from lifecycle.kinds.groups.kind import AccountName, group_resource
from lifecycle.kinds.ssh_keys.kind import keys_resource
from lifecycle.kinds.ssh_keys.public_keys import keys_in_file
from lifecycle.kinds.users.model import UserEntry
from lifecycle.sdk.document import Document, Resource
from lifecycle.sdk.kind import BuildInputs, Declaration, Settings
from lifecycle.site.diagnostics import ProblemError


def _keys(name: str, settings: Settings, inputs: BuildInputs) -> Document:
    if not settings.keys() & {"keys", "key_files"}:
        if settings.get("exclusive"):
            raise ProblemError("`exclusive` would remove every key", "List the keys, or write `keys: []` to mean it.")
        return {}
    lines = list(settings.get("keys", ()))
    for file in settings.get("key_files", ()):
        lines += keys_in_file(file, inputs.references.read_file(file))
    account = {field: settings[field] for field in ("uid", "home") if field in settings}
    resource = keys_resource(name, lines, exclusive=settings.get("exclusive", False), account=account)
    return {("ssh_keys", name): replace(resource, follows=frozenset({"users"} if "home" in settings else ()))}


def _declared_user(name: str, settings: Settings, inputs: BuildInputs) -> Document:
    claims = (f"user:{name}",)
    if settings.get("state") == "absent":
        return {("users", name): Resource(None, claims=claims)}
    fields = {field: settings[field] for field in ("uid", "group", "shell", "home", "comment") if field in settings}
    if "groups" in settings:
        fields["groups"] = sorted(set(settings["groups"]))
    document: Document = {}
    if "gid" in settings:
        if fields.setdefault("group", name) != name:
            raise ProblemError(
                "`gid` makes a group of the user's own, and `group` names another",
                f"Give the number under `groups`, beside `users`: {{{fields['group']}: {settings['gid']}}}.",
            )
        document["groups", name] = group_resource(name, settings["gid"])
    return document | {("users", name): Resource(fields, claims=claims)} | _keys(name, settings, inputs)


DECLARATION = Declaration(AccountName, UserEntry, _declared_user)

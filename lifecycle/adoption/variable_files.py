"""Writes an imported inventory's variables as Ansible's group_vars and host_vars, without its secrets."""

from collections.abc import Sequence
from pathlib import Path

from lifecycle.adoption.new_files import Files
from lifecycle.errors import LifecycleError
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.inventories.found import FoundInventory, Variables
from lifecycle.site.inventories.secret_filter import SecretFilter, is_left_out
from lifecycle.site.inventories.site_entries import EntryBuilder
from lifecycle.site.inventories.variables import GROUP_VARS, HOST_VARS, dump, is_encrypted, text_in, yaml_in
from lifecycle.site.inventory import INVENTORY
from lifecycle.site.tables import table_text


def variable_files(
    root: Path, found: FoundInventory, builder: EntryBuilder, keep: Sequence[str]
) -> tuple[Files, Files]:
    """Returns the new files, and the files of an earlier import with the variables that `keep` adds."""
    names = {GROUP_VARS: builder.groups | {"all": "all"}, HOST_VARS: builder.hosts}
    secret_filter, new, completed, left_out = SecretFilter(keep, builder.secret_variables), Files(), Files(), set[str]()
    for kind, by_owner in ((GROUP_VARS, found.group_vars), (HOST_VARS, found.host_vars)):
        for owner, original in by_owner.items():
            name, variables = f"{INVENTORY}/{kind}/{names[kind][owner]}/vars.yaml", secret_filter.apply(original)
            if merged := _with_earlier(root / name, variables):
                variables = merged
            (completed if merged else new)[name] = dump(variables).encode()
            left_out.update(str(key) for key, value in variables.items() if is_left_out(value))
    secret_filter.refuse_unused_patterns()
    if secret_filter.from_environment:
        found.note("secrets among the variables are now read from the environment", *secret_filter.from_environment)
    if left_out:
        found.note(
            "left out, as these variables may hold secrets. No built-in stage needs them; "
            "for your own playbooks, import again with --keep-var NAME",
            *sorted(left_out),
        )
    for name, content in found.encrypted.items():
        if not is_encrypted(table_text(content)):
            raise LifecycleError(f"{name} has plain text among what is encrypted; move that out of it")
        kind, owner, rest = name.split("/", 2)
        new[f"{INVENTORY}/{kind}/{names[kind][owner]}/{rest.replace('vars.yaml', 'vault.yaml')}"] = content
    return new, {name: data for name, data in completed.items() if (root / name).read_bytes() != data}


def _with_earlier(path: Path, variables: Variables) -> Variables | None:
    """Returns the variables merged with an earlier import's file, or None if that differs in any other way."""
    try:
        earlier = yaml_in(path, text := text_in(path)) if path.is_file() else None
    except SiteError:
        return None
    if not isinstance(earlier, dict) or earlier.keys() != variables.keys() or dump(earlier) != text:
        return None
    merged = {name: earlier[name] if is_left_out(value) else value for name, value in variables.items()}
    return merged if all(is_left_out(value) or value == merged[name] for name, value in earlier.items()) else None

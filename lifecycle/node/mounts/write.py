"""Mounts and unmounts, and keeps each mount's line in fstab."""

import base64
import contextlib
import json
import os
from typing import Any, Callable, Dict, List, Optional

from lifecycle.node.atomic import remove_temporary, replace_file
from lifecycle.node.changes import NotWrittenError, run_tool
from lifecycle.node.commands import run_to_end
from lifecycle.node.labels import give_default_label, make_folders
from lifecycle.node.mounts.matching import is_bind, is_mounted_as, kernel_options
from lifecycle.node.mounts.table import (
    FOLDER_NOT_EMPTY,
    FSTAB,
    fstab_entry,
    fstab_numbers,
    has_service,
    is_in_folder,
    is_on_local_disk,
    mount_drop_in,
    mount_drop_ins,
    mount_table,
    mounts_at,
    table_text,
)

Item = Dict[str, Any]


class MountError(Exception):
    pass


def run(item: Item, *argv: str) -> str:
    """Runs a program within the mount's time limit, and returns its output."""
    done = run_to_end(argv, item["timeout"], MountError, merged=True)
    output = done.output.strip()
    if done.status:
        raise MountError(output[-300:] or f"{argv[0]} failed")
    return output


def table() -> Any:
    return mount_table(table_text("/proc/self/mountinfo"))


def live_mount(item: Item) -> Optional[Item]:
    found = mounts_at(item["path"], table())
    return found[-1] if found else None


def holds_any(item: Item, *conditions: str) -> bool:
    return bool(run(item, "find", item["path"], "-xdev", "-mindepth", "1", *conditions, "-print", "-quit"))


def is_dead(item: Item) -> bool:
    try:
        run(item, "stat", "--file-system", item["path"])
        run(item, "stat", item["path"])
    except MountError:
        return True
    return False


def is_in_the_way(item: Item, lines: List[str]) -> bool:
    live, numbers = live_mount(item), fstab_numbers(item["path"], lines)
    in_fstab = fstab_entry(lines[numbers[0]]) if numbers else None
    if live and item["found_dead"] and is_dead(item):
        return True
    return bool(live and not (item["spec"] and is_mounted_as(item["spec"], live, in_fstab)))


def unmount(item: Item) -> None:
    live = live_mount(item)
    # Folders do not count: the mounts within it leave theirs behind.
    if live and live["type"] == "tmpfs" and not live["aliases"] and holds_any(item, "!", "-type", "d"):
        raise MountError("the files in this tmpfs would be lost; remove them first")
    try:
        run(item, "umount", "--no-canonicalize", item["path"])
    except MountError as error:
        advice = f" (`fuser -vm {item['path']}` shows who uses it)" if "busy" in str(error) else ""
        raise MountError(f"it stays mounted: {error}{advice}") from None


def mount(item: Item, was_mounted: bool) -> None:
    spec = item["spec"]
    run(item, "mkdir", "--parents", item["path"])
    if item["declared"] and not was_mounted and holds_any(item):
        raise MountError(FOLDER_NOT_EMPTY)
    # nofail and bg are left out, since mount would report success after a failure.
    options = ",".join(kernel_options(spec)) or "defaults"
    run(item, "mount", "-t", spec["type"], "-o", options, "--source", spec["source"], "--target", item["path"])


def with_lines(item: Item, lines: List[str]) -> List[str]:
    """Returns the lines of fstab with the item's own lines in place."""
    numbers = fstab_numbers(item["path"], lines)
    wanted = [(number, base64.b64decode(line).decode(errors="surrogateescape")) for number, line in item["lines"]]
    if [lines[number].split() for number in numbers] == [line.split() for _, line in wanted]:
        return lines
    others = [line for number, line in enumerate(lines) if number not in numbers]
    # `mount -a` goes from the top, so a line comes before those of the mounts within it.
    within = [
        index
        for index, line in enumerate(others)
        if is_in_folder((fstab_entry(line) or {}).get("path", ""), item["path"])
    ]
    for number, line in wanted:
        end = len(others) - (others[-1:] == [""])
        others.insert(min([end, *numbers[:1], *within]) if number is None else min(number, end), line)
    return others


def drop_ins_differ(item: Item) -> bool:
    """Returns whether the drop-ins differ. A missing one counts only if the node has its service."""
    wanted = json.loads(item["drop_ins"])
    needless = {name: text for name, text in wanted.items() if item["declared"] and not has_service(name)}
    return bool(dict(needless, **mount_drop_ins(item["path"])) != wanted)


def write_drop_ins(item: Item) -> bool:
    """Writes and removes the mount's drop-ins. Returns whether any differed."""
    now, wanted = mount_drop_ins(item["path"]), json.loads(item["drop_ins"])
    for service in {*now, *wanted}:
        path = mount_drop_in(service, item["path"]).encode()
        if service not in wanted:
            os.unlink(path)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(path))
        elif now.get(service) != wanted[service]:
            make_folders(os.path.dirname(path))
            replace_file(path, wanted[service], on_new=give_default_label)
    return bool(now != wanted)


def write_for_boot(lines: Optional[List[str]], items: List[Item]) -> None:
    """Writes fstab, if `lines` are given, and the drop-ins of the services that wait for the mounts."""
    fstab = os.path.realpath(FSTAB).encode()
    remove_temporary(fstab)
    if lines is not None:
        replace_file(fstab, "\n".join(lines), on_new=give_default_label)
    written = [item for item in items if write_drop_ins(item)]
    # systemd generates mount units from fstab, and would enforce the old ones.
    if (written or lines is not None) and os.path.isdir("/run/systemd/system"):
        run_tool("systemctl", "daemon-reload")


def write_mounts(mounts: List[Item], check: bool) -> List[str]:
    items = sorted(mounts, key=lambda item: item["path"])
    before = lines = table_text(FSTAB).split("\n")
    leaving = [item for item in items if is_in_the_way(item, before)]
    coming = [item for item in items if item["spec"] and (item in leaving or not live_mount(item))]
    changed = [item["path"] for item in items if item in leaving + coming or with_lines(item, before) != before]
    changed += [item["path"] for item in items if item["path"] not in changed and drop_ins_differ(item)]
    errors: Dict[str, str] = {}
    os.umask(0o022)

    def attempt(item: Item, action: Callable[..., None], *arguments: Any) -> None:
        try:  # Go on with the other mounts, so that a rollback restores as many as it can.
            action(item, *arguments)
        except (MountError, OSError) as error:
            errors[item["path"]] = str(error)

    if not check:
        for item in reversed(leaving):
            attempt(item, unmount)
        # A mount that has stayed keeps its line, which says what it was made from.
        for item in sorted(items, key=lambda item: [number or 0 for number, _ in item["lines"]]):
            lines = lines if item["path"] in errors else with_lines(item, lines)
        write_for_boot(None if lines == before else lines, [item for item in items if item["path"] not in errors])
        for item in sorted(coming, key=lambda item: is_bind(item["spec"])):
            if not any(is_in_folder(item["path"], failed) for failed in errors):
                attempt(item, mount, item in leaving)
        for folder in sorted({folder for item in items for folder in item["remove_folders"]}, reverse=True):
            with contextlib.suppress(OSError):  # A folder that is not empty stays.
                if is_on_local_disk(folder, table()):
                    os.rmdir(folder.encode())
    if errors:
        raise NotWrittenError("; ".join(f"{path}: {why}" for path, why in errors.items()))
    return changed

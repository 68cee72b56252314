"""Moves a node between the two slots of its disk."""

import contextlib
from typing import Any, Dict, List

from lifecycle.node.changes import run_tool
from lifecycle.node.leftovers import REBOOT_TIMER
from lifecycle.node.slots.boot import copy_boot_files, put_file, put_first, remove_entry, rename_entry
from lifecycle.node.slots.disk import MIB, OTHER, Disk, DiskError, boot_id, disk_of, running_identity
from lifecycle.node.slots.hints import disk_by_hints, list_drives
from lifecycle.node.slots.identity import lasting_files_here, lasting_files_in, write_identity
from lifecycle.node.slots.partitions import contents_of, format_esp, partition
from lifecycle.node.slots.transfer import check_head, fetch, unpacked, write_image

Parameters = Dict[str, Any]


def is_running(field: str, value: str) -> bool:
    return bool((running_identity() or {}).get(field) == value)


def is_wanted_running(parameters: Parameters) -> bool:
    """Returns whether the wanted image runs. `afresh` says that it was altered, and must be written again."""
    return is_running("digest", parameters["digest"]) and not parameters.get("afresh")


def unbooted_mark(slot: str) -> str:
    """Returns the path of a file with the digest of an image that was verified and has not run since."""
    return f"::/{slot}/unbooted"


def fetched(parameters: Parameters) -> Any:
    return contextlib.closing(unpacked(fetch(parameters["url"], parameters["direct"], parameters["mib_per_second"])))


def write(disk: Any, parameters: Parameters) -> bool:
    """Writes the image to the idle slot, without making it boot."""
    if is_wanted_running(parameters):
        return False
    running = running_identity()
    if running:
        entry = disk.entries().get(running["slot"])
        if not (entry and entry.committed):
            raise DiskError("the running slot is not committed, so the other one is its only way back")
        lasting = lasting_files_here()
    else:
        disk = take_over(disk, parameters)
        ours = [slot for slot in (*reversed(disk.entries()), "a") if is_this_nodes(disk, slot, parameters)]
        lasting = lasting_files_in(disk, ours[0]) if ours else {}
    slot, digest = disk.idle_slot(), parameters["digest"]

    def invalidate_slot() -> None:
        disk.esp("mdel", unbooted_mark(slot), check=False)
        remove_entry(disk, slot)

    # A run that waited for a drain writes again, and need not fetch the image twice.
    if slot in disk.entries() or disk.esp("mtype", unbooted_mark(slot), check=False) != digest.encode():
        with fetched(parameters) as chunks:
            write_image(chunks, disk.path, disk.slot(slot).offset, disk.slot(slot).size, digest, invalidate_slot)
    invalidate_slot()
    copy_boot_files(disk, slot, parameters.get("kernel"))
    write_identity(disk, slot, parameters, lasting)
    disk.sync()
    put_file(disk, unbooted_mark(slot), digest.encode())
    return True


def is_this_nodes(disk: Any, slot: str, parameters: Parameters) -> bool:
    return bool((disk.identity(slot) or {}).get("hostname") == parameters["hostname"])


def take_over(disk: Any, parameters: Parameters) -> Any:
    """Prepares the disk from the deploy image. A disk that has our layout keeps it, with its data partition."""
    if not disk.partitions:
        return lay_out(disk, parameters)

    def need_consent(state: str) -> None:
        if not parameters["wipe"]:
            raise DiskError(
                f"{disk.path} {state}, so it was left alone; "
                f"`--wipe {parameters['hostname']}` reinstalls it, and keeps the data partition"
            )

    try:
        entries = disk.entries()
    except DiskError as error:
        need_consent(f"has a boot partition that cannot be read ({error})")
        format_esp(disk.path, disk.partitions["esp"].offset)
        entries = disk.entries()
    others = {identity["hostname"] for identity in map(disk.identity, OTHER) if identity} - {parameters["hostname"]}
    if others:
        need_consent(f"holds the system of {', '.join(sorted(others))}")
    if any(entry.committed for entry in entries.values()):
        need_consent("already holds an installed image")
    for slot in entries:
        if not is_this_nodes(disk, slot, parameters):
            remove_entry(disk, slot)
    return disk


def lay_out(disk: Any, parameters: Parameters) -> Any:
    """Partitions a disk that is blank, or that may be wiped."""
    held = contents_of(disk.path)
    if "gpt" in held and not disk.uuid:
        raise DiskError(f"sfdisk cannot list the partitions of {disk.path}, which may be ours, so it was left alone")
    if held and not parameters["wipe"]:
        raise DiskError(
            f"{disk.path} is not blank (it holds {', '.join(held)}), so it was left alone; "
            f"`--wipe {parameters['hostname']}` erases it"
        )
    # The slot size cannot be changed later, and the disk must not be erased for an image that cannot be fetched.
    with fetched(parameters) as chunks:
        check_head(next(chunks, b""), parameters["slot_size_mib"] * MIB)
    return partition(disk.path, parameters["slot_size_mib"])


def try_new(disk: Any, parameters: Parameters) -> bool:
    """Makes the slot with the new image boot once."""
    if is_wanted_running(parameters):
        return False
    slot = idle_slot_holding(disk, "digest", parameters["digest"])
    disk.esp("mdel", unbooted_mark(slot), check=False)
    put_first(disk, slot, "+1")
    return True


def try_earlier(disk: Any, parameters: Parameters) -> bool:
    """Makes the slot with the earlier installation boot next."""
    entries, idle = disk.entries(), disk.idle_slot()
    if is_running("installation", parameters["installation"]):
        # It runs already, but the other slot may be set to boot once.
        if idle in entries and not entries[idle].committed:
            remove_entry(disk, idle)
        return False
    idle_slot_holding(disk, "installation", parameters["installation"])
    # After a trial that was not committed it boots next anyway, and stays the one slot that is committed.
    if list(entries)[-1:] != [idle]:
        put_first(disk, idle, "+1")
    return True


def idle_slot_holding(disk: Any, field: str, value: str) -> str:
    """Returns the idle slot if it holds the image with this value in `field`. Raises DiskError if not."""
    slot: str = disk.idle_slot()
    if (disk.identity(slot) or {}).get(field) != value:
        raise DiskError(f"slot {slot} does not hold that image any more")
    return slot


def commit(disk: Any, parameters: Parameters) -> bool:
    """Makes the running slot the default."""
    if not is_running("installation", parameters["installation"]):
        raise DiskError("the node does not run that image; it has fallen back to the other slot")
    return bool(put_first(disk, OTHER[disk.idle_slot()], ""))


def put_entry_back(disk: Any, parameters: Parameters) -> bool:
    """Undoes a commit that was made without a new image."""
    slot = OTHER[disk.idle_slot()]
    if parameters["entry"]:
        return bool(rename_entry(disk, slot, parameters["entry"]))
    had_entry = slot in disk.entries()
    remove_entry(disk, slot)
    return had_entry


def act(action: Any, parameters: Parameters) -> bool:
    # A new connection may have reached another server than the one that was identified.
    if boot_id() != parameters["boot_id"]:
        raise DiskError("it has rebooted since it was identified, or another server has its address")
    running = running_identity()
    disk = disk_of(running, list_drives) if running else Disk(disk_by_hints(parameters["disk"]))
    changed: bool = action(disk, parameters)
    disk.sync()
    return changed


def change_slots(order: Dict[str, Any], check: bool) -> List[str]:
    """Runs the order's `action` with its `image`."""
    actions = {function.__name__: function for function in (write, try_new, try_earlier, commit, put_entry_back)}
    action, parameters = actions[order["action"]], order["image"]
    changed = not is_wanted_running(parameters) if check else act(action, parameters)
    if not changed:
        return []
    if action not in (try_new, try_earlier):
        return ["the image" if action is write else "the boot entries"]
    if not check:
        run_tool(*REBOOT_TIMER, "systemctl", "reboot")
    return ["the boot entries", "a reboot"]

"""An Ansible module that sets the kernel's arguments in the boot loader. ansible-core has none."""

import re
from functools import partial
from pathlib import Path
from typing import Any, Dict, List

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.lifecycle_trial_boot import (
    EARLIER_MODULES_UNIT,
    FALLBACK_FILE,
    GRUB_MENU,
    allow_one_try,
    has_fallback,
    sync_boot,
    write_fallback,
)

Item = Dict[str, Any]
MENU = Path(GRUB_MENU)
FALLBACK = Path(FALLBACK_FILE)


def run(module: Any, program: str, *arguments: str) -> str:
    argv = [module.get_bin_path(program, required=True), *arguments]
    status, output, errors = module.run_command(argv, expand_user_and_vars=False)
    if status:
        module.fail_json(msg=f"{program} failed: {(errors or output).strip()[-400:]}")
    return str(output)


def write_drop_in(module: Any, item: Item) -> bool:
    file = Path(item["file"])
    differs = (file.read_text(errors="replace") if file.exists() else None) != item["drop_in"]
    if differs and not module.check_mode:
        if item["drop_in"] is None:
            file.unlink()
        else:
            file.parent.mkdir(exist_ok=True)
            file.with_suffix(".new").write_text(item["drop_in"])
            module.atomic_move(str(file.with_suffix(".new")), str(file))
    return bool(differs)


def menu_lines() -> List[bytes]:
    return re.findall(rb"(?m)^\s*linux.*", MENU.read_bytes())


def with_update_grub(module: Any, items: List[Item]) -> List[str]:
    is_trial = module.params["trial"]
    # A fallback that the modules have written has the running arguments too, and the earlier initramfs.
    is_shared = has_fallback() and Path(EARLIER_MODULES_UNIT).exists()
    if is_trial and not is_shared and not module.check_mode:
        if FALLBACK.exists() and not has_fallback():
            module.fail_json(msg=f"{FALLBACK} is in use, so the kernel's arguments cannot be tried")
        write_fallback(partial(run, module))
    changed, before = [item["name"] for item in items if write_drop_in(module, item)], menu_lines()
    is_left_over = has_fallback() and not is_trial and not is_shared
    if not module.check_mode:
        # Also with no drop-in changed: an earlier run may have ended between the two.
        run(module, "update-grub")
        if is_trial:
            allow_one_try(partial(run, module))
        elif is_left_over:
            FALLBACK.unlink()
    return changed or ([str(MENU)] if is_trial or is_left_over or menu_lines() != before else [])


def plain(words: List[str]) -> List[str]:
    return [name.replace("-", "_") + equals + value for name, equals, value in (word.partition("=") for word in words)]


def grubby_entries(module: Any, name: str) -> Dict[str, List[str]]:
    lines = re.findall(r'(?m)^kernel="?(.*?)"?\nargs="(.*)"$', run(module, "grubby", "--info=ALL"))
    return {
        kernel: [word for word in line.split() if word.partition("=")[0].replace("-", "_") == name]
        for kernel, line in lines
    }


def grubby_set(module: Any, kernel: str, present: List[str], words: List[str]) -> None:
    # Once for each occurrence, since some versions remove only one at a time.
    for word in present:
        run(module, "grubby", "--update-kernel", kernel, "--remove-args", word.partition("=")[0])
    if words:
        run(module, "grubby", "--update-kernel", kernel, "--args", " ".join(words))


def with_grubby(module: Any, item: Item) -> bool:
    """Sets an argument in all entries, including future ones, and then each entry's own value from a snapshot."""
    found = grubby_entries(module, item["name"])
    entries: Dict[str, List[str]] = item["entries"] or {}
    wanted = {kernel: entries.get(kernel, list(item["words"])) for kernel in found}
    differs = any(plain(found[kernel]) != plain(words) for kernel, words in wanted.items())
    if differs and not module.check_mode:
        grubby_set(module, "ALL", [word for words in found.values() for word in words], item["words"])
        for kernel, words in wanted.items():
            if words != item["words"]:
                grubby_set(module, kernel, item["words"], words)
    return differs


def main() -> None:
    parameters = {"arguments": {"type": "list", "elements": "dict"}, "trial": {"type": "bool"}}
    module = AnsibleModule(parameters, supports_check_mode=True)
    items = module.params["arguments"]
    if module.get_bin_path("update-grub") and MENU.exists():
        changed = with_update_grub(module, items)
    else:
        changed = [item["name"] for item in items if with_grubby(module, item)]
    if changed and not module.check_mode:
        sync_boot(partial(run, module))
    module.exit_json(changed=bool(changed), changed_names=changed)


if __name__ == "__main__":
    main()

"""An Ansible module that loads and unloads kernel modules, and rebuilds the initramfs. ansible-core has none."""

import base64
import glob
import os
from functools import partial
from pathlib import Path
from typing import Any, Dict, List

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.lifecycle_initramfs import (
    EarlierInitramfs,
    drop_earlier_initramfs,
    earlier_initramfs,
    initramfs_to_rebuild,
    initramfs_tool,
    modprobe_config_now,
)
from ansible.module_utils.lifecycle_next_kernel import kernel_of_next_boot
from ansible.module_utils.lifecycle_trial_boot import (
    EARLIER_MODULES_UNIT,
    FALLBACK_FILE,
    allow_one_try,
    has_fallback,
    sync_boot,
    why_no_trial,
    write_fallback,
)

Item = Dict[str, str]
# For a node with no initramfs under a usual name in /boot.
REBUILD_ALL_ARGUMENTS = {"update-initramfs": ("-u", "-k", "all"), "dracut": ("--force", "--regenerate-all")}
OUR_FILES = ("/etc/modprobe.d/zz-lifecycle-*.conf", "/etc/modules-load.d/zz-lifecycle-*.conf")
UNIT = Path(EARLIER_MODULES_UNIT)
# It is not enabled. Only the fallback entry's command line asks for it.
UNIT_HEAD = """\
[Unit]
Description=Put back the kernel modules' files from before a failed trial boot
DefaultDependencies=no
After=systemd-remount-fs.service
Before=systemd-modules-load.service systemd-udevd.service systemd-udev-trigger.service sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
"""


def is_loaded(item: Item) -> bool:
    return Path("/sys/module", item["name"], "initstate").exists()


def is_unused(item: Item) -> bool:
    count = Path("/sys/module", item["name"], "refcnt")
    return count.exists() and count.read_text().strip() == "0"


def run(module: Any, program: str, *arguments: str) -> str:
    argv = [module.get_bin_path(program, required=True), *arguments]
    status, output, errors = module.run_command(argv, expand_user_and_vars=False)
    if status:
        module.fail_json(msg=f"{program} {' '.join(arguments)} failed: {(errors or output).strip()[-400:]}")
    return str(output)


def record_loaded_options(module: Any, item: Item) -> None:
    """Records the options that a module was loaded with. The kernel hides many, so nothing else can tell."""
    record = Path(item["loaded_with_file"])
    if is_loaded(item) and not record.exists():
        lines = run(module, "modprobe", "--showconfig").splitlines(keepends=True)
        record.parent.mkdir(exist_ok=True)
        record.write_text("".join(line for line in lines if line.startswith(f"options {item['name']} ")))


def write_earlier_modules_unit() -> None:
    files = [path for pattern in OUR_FILES for path in sorted(glob.glob(pattern))]
    steps = [f"rm -f {' '.join(OUR_FILES)}"]
    steps += [f"echo {base64.b64encode(Path(path).read_bytes()).decode()} | base64 -d > {path}" for path in files]
    UNIT.parent.mkdir(parents=True, exist_ok=True)
    UNIT.with_suffix(".new").write_text(UNIT_HEAD + "".join(f'ExecStart=/bin/sh -c "{step}"\n' for step in steps))
    UNIT.with_suffix(".new").replace(UNIT)


def begin(module: Any) -> Dict[str, Any]:
    """Prepares the fallback boot before the files change. Returns what `finish` needs to know."""
    is_unfinished, runner = UNIT.exists(), partial(run, module)
    begun = {
        "rebuilds": bool(module.params["reconfigured"]) or is_unfinished,
        "is_trial": module.params["reboots"] and not why_no_trial(runner),
        "config": None if is_unfinished else modprobe_config_now(),
    }
    if module.check_mode:
        return begun
    for item in module.params["reconfigured"]:
        record_loaded_options(module, item)
    if (begun["rebuilds"] or begun["is_trial"]) and not is_unfinished:
        write_earlier_modules_unit()
        if begun["is_trial"]:
            run(module, "sync", "--file-system", str(UNIT))
            write_fallback(runner)
    return begun


def finish(module: Any, begun: Dict[str, Any]) -> None:
    """Rebuilds the initramfs, and then sets up the trial boot or removes the fallback."""
    runner, tool = partial(run, module), initramfs_tool() if begun["rebuilds"] else None
    files = initramfs_to_rebuild(kernel_of_next_boot(runner)) if tool else {}
    config, copies = modprobe_config_now(), {release: EarlierInitramfs(file) for release, file in files.items()}
    stale = {release: file for release, file in files.items() if not copies[release].put_back(config)}
    if tool:
        drop_earlier_initramfs(except_for=list(stale.values()))
    for release in stale:
        copies[release].keep(begun["config"])
    if begun["is_trial"]:
        in_boot = partial(os.path.relpath, start="/boot")
        write_fallback(runner, {in_boot(file): in_boot(earlier_initramfs(file)) for file in stale.values()})
    for release, file in stale.items():
        run(module, *(("dracut", "--force", file) if tool == "dracut" else (tool, "-u", "-k")), release)
        copies[release].note_replacement()
    if tool and not files:
        run(module, tool, *REBUILD_ALL_ARGUMENTS[tool])
    if begun["is_trial"]:
        allow_one_try(runner)
    elif begun["rebuilds"]:
        if has_fallback() and begun["config"] is None:
            os.remove(FALLBACK_FILE)
        UNIT.unlink()
    if files or begun["is_trial"]:
        sync_boot(runner)


def unload(module: Any, items: List[Item]) -> List[str]:
    """Unloads unused modules, and returns their names. `modprobe -r` would also unload their dependencies."""
    done: List[str] = []
    while item := next(
        (module_item for module_item in items if module_item["name"] not in done and is_unused(module_item)), None
    ):
        if not module.check_mode:
            run(module, "rmmod", item["name"])
            Path(item["loaded_with_file"]).unlink(missing_ok=True)
        done.append(item["name"])
    return done


def load(module: Any, item: Item) -> bool:
    # For a module that is loaded or built in, a dry run has nothing to print.
    if is_loaded(item) or not run(module, "modprobe", "--dry-run", "--verbose", item["name"]).strip():
        return False
    if not module.check_mode:
        run(module, "modprobe", item["name"])
        Path(item["loaded_with_file"]).unlink(missing_ok=True)
    return True


def main() -> None:
    items = {name: {"type": "list", "elements": "dict", "default": []} for name in ("reconfigured", "load", "unload")}
    module = AnsibleModule({**items, "reboots": {"type": "bool"}, "begun": {"type": "dict"}}, supports_check_mode=True)
    begun = module.params["begun"]
    try:
        if begun is None:
            module.exit_json(changed=False, begun=begin(module))
        changed = unload(module, module.params["unload"])
        if not module.check_mode:
            finish(module, begun)
    except OSError as error:
        module.fail_json(msg=str(error))
    if begun["rebuilds"] and initramfs_tool():
        changed.append("the initramfs")
    changed += [item["name"] for item in module.params["load"] if load(module, item)]
    module.exit_json(changed=bool(changed), changed_names=changed)


if __name__ == "__main__":
    main()

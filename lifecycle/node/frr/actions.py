"""Reads and changes an FRR switch.

A change is made to the running state alone, under a timer that reverts it. Only `confirm` saves it, so neither
losing the controller nor a reboot can leave a change that was never checked.
"""

import fcntl
import json
import os
import re
import shlex
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional

from lifecycle.node.atomic import replace_file
from lifecycle.node.commands import Outcome, run_to_end
from lifecycle.node.frr.acl import TABLE_PREFIX, acl_fields, replacing_tables
from lifecycle.node.frr.config import (
    BGP,
    Line,
    Sections,
    all_lines,
    masked,
    nested,
    parse_config,
    with_lines,
    with_sections,
)
from lifecycle.node.frr.removals import removal_commands, removals
from lifecycle.node.identity import machine
from lifecycle.node.reading import has_program

Change = Dict[str, Any]

SAVED_CONFIG = Path("/etc/frr/frr.conf")
BOOT_SCRIPT = Path("/etc/frr/lifecycle-ports.sh")
BOOT_UNIT = Path("/etc/systemd/system/lifecycle-ports.service")
BOOT_UNIT_TEXT = f"""[Unit]
Description=Port and kernel settings of the fabric
After=nftables.service
Before=frr.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh {BOOT_SCRIPT}

[Install]
WantedBy=multi-user.target
"""
WORK = Path("/run/lifecycle-fabric")
REVERT = "lifecycle-fabric-revert"
RETURN = "lifecycle-fabric-return"
RELOAD = "/usr/lib/frr/frr-reload.py"
# Outside `router bgp` it outlasts a change of that section, and is in nothing that is compared or saved.
DIVERSION = "bgp graceful-shutdown"
START_DIVERSION = ("vtysh", "-c", "configure", "-c", DIVERSION)
END_DIVERSION = ("vtysh", "-c", "configure", "-c", "no " + DIVERSION)
COMMANDS_RUN: List[Dict[str, Any]] = []
"""Every command of the current request, for the controller's log. The controller masks the secrets in it."""


class RefusedError(Exception):
    """The request cannot be carried out. The message goes to the user."""


def run(*argv: str, check: bool = True, report_stdout: bool = False) -> Outcome:
    """Runs a command, and records it. Its stdout is recorded only on request, since that of a read is a config."""
    record: Dict[str, Any] = {"command": shell_line(argv), "status": None, "output": "", "began": time.monotonic()}
    COMMANDS_RUN.append(record)
    try:
        done = run_to_end(argv, 90, OSError, env=os.environ)
    finally:
        record["seconds"] = time.monotonic() - record["began"]
    # vtysh prints some of its errors on stdout.
    stdout = done.output if report_stdout or (check and done.status and not done.errors) else ""
    record.update(status=done.status, output=stdout + done.errors, is_checked=check)
    if check and done.status:
        output = (done.errors.strip() or done.output.strip()).splitlines()
        errors = [line for line in output if re.search("Error:|%", line)][:1] or output[-1:]
        raise RefusedError(f"{os.path.basename(argv[0])} failed: {masked(''.join(errors))[:300]}")
    return done


def shell_line(argv: Iterable[str]) -> str:
    return " ".join(map(shlex.quote, argv))


def running_config() -> str:
    return run("vtysh", "-c", "show running-config").output


def saved_config(errors: str = "surrogateescape") -> str:
    """Returns frr.conf. By default, bytes that are not UTF-8 survive being written back."""
    return SAVED_CONFIG.read_text(encoding="utf-8", errors=errors)


def sysctl_file(key: str) -> Path:
    return Path("/proc/sys", *key.split("."))


def acl_file(name: str) -> Path:
    return SAVED_CONFIG.with_name(f"lifecycle-{name}.nft")


def kernel_commands(change: Change) -> Dict[str, str]:
    """Returns the shell commands for the change's ports and sysctls, by their label in the boot script."""
    commands = {
        f"sysctl {key}": f"echo {int(setting['value'])} > {sysctl_file(key)}"
        for key, setting in change["sysctl"].items()
    }
    for name, port in change["ports"].items():
        commands[f"ports {name}"] = f"ip link set dev {shlex.quote(name)} mtu {int(port['mtu'])} {port['state']}"
    return commands


def boot_commands(change: Change) -> Dict[str, str]:
    """Returns the boot script's commands for the change, by label."""
    acls = {f"acls {name}": shell_line(("nft", "-f", str(acl_file(name)))) for name in change["acls"]}
    return {**acls, **kernel_commands(change)}


def saved_boot_commands() -> Dict[str, str]:
    """Returns the commands that the boot script has, by label."""
    lines = BOOT_SCRIPT.read_text().splitlines() if BOOT_SCRIPT.exists() else []
    return {mark: command for command, _, mark in (line.partition("  # ") for line in lines) if mark}


def is_active(unit: str) -> bool:
    return run("systemctl", "is-active", unit, check=False).output.strip() in ("active", "activating")


def start_timer(unit: str, seconds: float, *argv: str) -> None:
    timer = [f"--on-active={max(1, int(seconds))}", "--timer-property=AccuracySec=100ms"]
    run("systemd-run", f"--unit={unit}", "--collect", *timer, *argv)


def running_acl(name: str) -> Optional[str]:
    if (
        not has_program("nft")
        or f"table ip {TABLE_PREFIX}{name}" not in run("nft", "list", "tables").output.splitlines()
    ):
        return None
    return run("nft", "list", "table", "ip", TABLE_PREFIX + name).output


def saved_acl(name: str) -> Optional[str]:
    path = acl_file(name)
    return path.read_text().replace(replacing_tables({name: None}), "", 1) if path.exists() else None


def read(change: Change) -> Dict[str, Any]:
    """Returns the switch's running and saved state, as far as the change needs it."""
    ports = json.loads(run("ip", "-json", "address", "show").output)
    starts_at_boot = run("systemctl", "is-enabled", BOOT_UNIT.name, check=False).status == 0
    at_boot, running = saved_boot_commands() if starts_at_boot else {}, parse_config(running_config())
    return {
        "machine": machine(),
        "in_kernel": {port["ifname"]: kernel_settings(port) for port in ports},
        "default_routes": json.loads(run("ip", "-json", "route", "show", "default").output or "[]"),
        "running": running,
        "saved": parse_config(saved_config("replace")),
        "ports": {
            port["ifname"]: {"mtu": port["mtu"], "state": "up" if "UP" in port["flags"] else "down"} for port in ports
        },
        "sysctl": {key: {"value": sysctl_file(key).read_text().strip()} for key in change["sysctl"]},
        "acls": {name: running_acl(name) for name in change["acls"]},
        "saved_acls": {name: saved_acl(name) for name in change["acls"] if f"acls {name}" in at_boot},
        "at_boot": at_boot,
        "bgpd": "bgpd" in run("vtysh", "-c", "show daemons").output.split(),
        "nft": has_program("nft"),
        "unknown_lines": unknown_lines(edited("", change, running)) if change.get("check_syntax") else [],
    }


def kernel_settings(link: Dict[str, Any]) -> List[str]:
    """Returns a port's addresses, and the bridge, bond or VRF that it is in."""
    addresses = [address["local"] for address in link.get("addr_info", ()) if address.get("scope") == "global"]
    return [*addresses, link["master"]] if "master" in link else addresses


def unknown_lines(config: str) -> List[str]:
    """Returns the lines that vtysh cannot parse. It changes nothing."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(config)
        file.flush()
        output = run("vtysh", "--dryrun", "--inputfile", file.name, check=False).errors
    return [config.splitlines()[int(number) - 1].strip() for number in re.findall(r"(?m)^line (\d+): %", output)]


def single_lines(change: Change, running: Sections) -> Dict[Line, Optional[Line]]:
    """Returns the change's single lines by identity. `router bgp` gets the AS number that the switch has."""
    header = {BGP: running.get(BGP, [BGP])[0]}
    return {
        tuple(single["identity"]): single["line"]
        and (header.get(single["line"][0], single["line"][0]), *single["line"][1:])
        for single in change["lines"]
    }


def edited(config: str, change: Change, running: Sections) -> str:
    """Returns the config with the change written into it."""
    return with_lines(with_sections(config, change["config"]), single_lines(change, running))


def links(_: Dict[str, Any]) -> List[Dict[str, Any]]:
    """Returns what `ip link` shows of each port, with its speed in Mb/s."""
    found: List[Dict[str, Any]] = json.loads(run("ip", "-json", "-stats", "link", "show").output)
    for link in found:
        try:
            link["speed"] = int(Path("/sys/class/net", link["ifname"], "speed").read_text())
        except OSError:  # A port that is down has none.
            link["speed"] = -1
    return found


def reaches(request: Dict[str, Any]) -> List[str]:
    """Returns the addresses that answer a ping."""

    from concurrent.futures import ThreadPoolExecutor

    def answers(address: str) -> bool:
        ping = ("ping", "-nq", "-c1", "-W1", "-I", request["source"], "--", address)
        return any(run(*ping, check=False).status == 0 for _ in range(2))

    with ThreadPoolExecutor(32) as threads:
        return [
            address for address, does in zip(request["addresses"], threads.map(answers, request["addresses"])) if does
        ]


def reload_command(folder: Path, text: str) -> List[str]:
    """Writes a config into the folder, and returns the command that loads it."""
    # With a folder of its own, frr-reload.py does not save what it loads.
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(SAVED_CONFIG.with_name("vtysh.conf"), folder)
    (folder / "frr.conf").write_text(with_sections(text, {}), encoding="utf-8")
    return [RELOAD, "--reload", "--confdir", str(folder), str(folder / "frr.conf")]


def removal_command(folder: Path, running: str, wanted: str) -> List[str]:
    """Writes the removals that must precede frr-reload.py, and returns the command that runs them.

    What they fail to remove is left to frr-reload.py, and then to the read-back.
    """
    folder.mkdir(exist_ok=True)
    commands = removal_commands(removals(running, wanted))
    (folder / "removals").write_text("".join(f"{command}\n" for command in commands), encoding="utf-8")
    return ["sh", "-c", 'test ! -s "$0" || vtysh --inputfile "$0"', str(folder / "removals")]


def nft_command(folder: Path, tables: Dict[str, Optional[str]]) -> List[str]:
    """Writes the tables into the folder, and returns the command that loads them."""
    folder.mkdir(exist_ok=True)
    (folder / "acls.nft").write_text(replacing_tables(tables))
    return ["nft", "-f", str(folder / "acls.nft")]


def differing_config(change: Change, running: Sections) -> List[str]:
    """Returns the names of the change's sections and lines that the running config does not match."""
    present = all_lines(running)
    return [
        *(key for key, lines in change["config"].items() if {*nested(lines or ())} != {*nested(running.get(key, ()))}),
        *(" > ".join(name) for name, line in single_lines(change, running).items() if present.get(name) != line),
    ]


def differing(change: Change) -> List[str]:
    """Returns the names of what `load` would change."""
    now = read(change)
    return [
        *(
            name
            for kind in ("ports", "sysctl")
            for name, wanted in change[kind].items()
            if now[kind].get(name) != wanted
        ),
        *(name for name, table in change["acls"].items() if acl_fields(table) != acl_fields(now["acls"][name])),
        *differing_config(change, now["running"]),
    ]


def planned_commands(change: Change) -> List[str]:
    """Returns what `load` would run, with the config lines as frr-reload.py works them out."""
    found = (
        ["nft -f -", *("  " + line for line in replacing_tables(change["acls"]).splitlines())] if change["acls"] else []
    )
    found += kernel_commands(change).values()
    config = running_config()
    if differing_config(change, parse_config(config)):
        wanted = edited(config, change, parse_config(config))
        first = removals(config, wanted)
        with tempfile.TemporaryDirectory() as folder:
            reload, rest = reload_command(Path(folder), wanted), Path(folder, "rest")
            rest.write_text(with_lines(config, dict.fromkeys(first)), encoding="utf-8")
            output = dry_run([*reload, "--input", str(rest)] if first else reload)
        lines = removal_commands(first)
        lines += [line for line in output.splitlines() if not re.fullmatch(r"Lines To \w+|=*", line)]
        # FRR rejects the old text after `no description`, so frr-reload.py ends up sending it without.
        found += ["vtysh", *("  " + re.sub(r"^( *no description) .*", r"\1", line) for line in lines)]
    return found


def dry_run(reload: List[str]) -> str:
    """Runs a reload command with `--test`, and returns the lines that it would add and remove."""
    return run(*("--test" if word == "--reload" else word for word in reload)).output


def is_armed(_: Change) -> bool:
    """Returns whether a change is waiting to be confirmed."""
    return (WORK / "revert.sh").exists() and not (WORK / "reverted").exists()


def arm(change: Change) -> None:
    """Writes the script that reverts the change, and starts the timer that runs it."""
    if is_active(REVERT + ".timer") or is_active(REVERT + ".service"):
        raise RefusedError("an earlier change on this switch is not confirmed or reverted yet")
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(mode=0o700)
    now = read(change)
    before = {kind: {name: now[kind][name] for name in change[kind]} for kind in ("ports", "sysctl")}
    config = running_config()
    reload, removal = reload_command(WORK / "good", config), removal_command(WORK / "good", config, config)
    # Once the controller is cut off, it is too late to learn that the old config does not load.
    dry_run(reload)
    commands = [*kernel_commands(before).values(), shell_line(removal), shell_line(reload)]
    if change["acls"]:
        commands.insert(0, shell_line(nft_command(WORK / "good", now["acls"])))
    if is_active(RETURN + ".timer"):
        # Traffic may be back by then, and the revert disturbs it as the change did. No controller is there to check.
        away = [shell_line(START_DIVERSION), "sleep 2"]
        commands = [*away, *commands, shell_line(END_DIVERSION), f"systemctl stop {RETURN}.timer"]
    (WORK / "revert.sh").write_text("\n".join([*commands, f"touch {WORK}/reverted", ""]))
    start_revert_timer(change["seconds"])


def start_revert_timer(seconds: float) -> None:
    start_timer(REVERT, seconds, "flock", str(SAVED_CONFIG.parent), "/bin/sh", str(WORK / "revert.sh"))


def prolong(request: Dict[str, Any]) -> None:
    """Restarts the revert timer with a new time."""
    run("systemctl", "stop", REVERT + ".timer", check=False)
    require_timer()
    try:
        start_revert_timer(request["seconds"])
    except RefusedError:
        revert(request)  # No change stays without a timer.
        raise


def require_timer() -> None:
    """Raises RefusedError if the change has been reverted, by the timer or by a restart."""
    if not (WORK / "revert.sh").exists():
        raise RefusedError("the switch has restarted, so the unconfirmed change is gone")
    if (WORK / "reverted").exists() or is_active(REVERT + ".service"):
        raise RefusedError("the switch reverted the change before it was confirmed; raise `confirm_within`")


def load(change: Change) -> List[str]:
    """Changes the running state, and returns the names of what changed."""
    require_timer()
    changed = differing(change)
    if not changed:
        return []
    if change["acls"]:
        run(*nft_command(WORK / "new", change["acls"]))
    run("sh", "-ec", "\n".join(kernel_commands(change).values()))
    config = running_config()
    if differing_config(change, parse_config(config)):
        wanted = edited(config, change, parse_config(config))
        try:
            run(*removal_command(WORK / "new", config, wanted), check=False, report_stdout=True)
            run(*reload_command(WORK / "new", wanted), report_stdout=True)
        finally:
            # Only now is it known how FRR spells the lines that the revert must remove.
            printed = running_config()
            removal_command(WORK / "good", printed, (WORK / "good" / "frr.conf").read_text(encoding="utf-8"))
        if change["has_own_lines"]:
            require_as_written(config, wanted, printed)
    return changed


def require_as_written(before: str, wanted: str, after: str) -> None:
    """Raises RefusedError unless FRR prints the config back as it was written.

    A line that FRR spells differently could never be compared, and one that displaces another could never be undone.
    """
    old, written, printed = ({*all_lines(parse_config(config)).values()} for config in (before, wanted, after))

    def listed(lines: Iterable[Line]) -> str:
        return ", ".join(f"`{masked(line[-1])}`" for line in sorted(lines))

    if written - printed - old:
        instead = listed(printed - written) or "no defaults, and nothing for a daemon that does not run"
        raise RefusedError(
            f"FRR does not print {listed(written - printed - old)} back. It prints {instead}. "
            "Write lines as `show running-config` does, and none that replaces another"
        )
    if written - printed:
        raise RefusedError(
            f"the change made {listed(written - printed)} vanish. If that is wanted, remove it by hand first"
        )


def confirm(change: Change) -> None:
    """Stops the timer, and saves the change so that it survives a reboot."""
    run("systemctl", "stop", REVERT + ".timer", check=False)
    require_timer()
    config = edited(saved_config(), change, parse_config(running_config()))
    replace_file(SAVED_CONFIG, with_sections(config, change["only_saved"]))
    unsaved = {*change["unsaved"], *(f"acls {name}" for name, table in change["acls"].items() if table is None)}
    for name, table in change["acls"].items():
        if f"acls {name}" not in unsaved:
            replace_file(acl_file(name), replacing_tables({name: table}))
        elif acl_file(name).exists():
            acl_file(name).unlink()
    # No port comes up before its ACL.
    commands = sorted(
        {**saved_boot_commands(), **boot_commands(change)}.items(), key=lambda item: item[0][:5] != "acls "
    )
    script = "".join(f"{command}  # {mark}\n" for mark, command in commands if mark not in unsaved)
    if script:
        replace_file(BOOT_SCRIPT, script)
        replace_file(BOOT_UNIT, BOOT_UNIT_TEXT)
        run("systemctl", "enable", BOOT_UNIT.name)
    elif BOOT_UNIT.exists():
        run("systemctl", "disable", BOOT_UNIT.name)
        BOOT_UNIT.unlink()
        BOOT_SCRIPT.unlink()
    shutil.rmtree(WORK)


def end_timer(request: Dict[str, Any]) -> None:
    """Stops the timer and ends a diversion. The change stays, and is not saved."""
    run("systemctl", "stop", REVERT + ".timer", check=False)
    require_timer()
    shutil.rmtree(WORK)
    end_diversion(request)


def revert(change: Change) -> str:
    """Reverts an unconfirmed change at once, and returns what it found, for the log.

    If the timer has fired, its script is done or waits for our lock.
    """
    run("systemctl", "stop", REVERT + ".timer", REVERT + ".service", check=False)
    if is_armed(change):
        run("sh", "-x", str(WORK / "revert.sh"), check=False, report_stdout=True)
        result = "ran the revert script"
    elif (WORK / "reverted").exists():
        result = "the revert timer had fired, and the switch had reverted by itself"
    else:
        result = "no change was waiting to be confirmed"
    shutil.rmtree(WORK, ignore_errors=True)
    end_diversion(change)
    return result


def divert(request: Dict[str, Any]) -> None:
    """Makes BGP peers prefer other paths, until `end_diversion` or a timer ends that."""
    if is_active(RETURN + ".timer"):
        run("systemctl", "stop", RETURN + ".timer")
    elif DIVERSION in map(str.strip, running_config().splitlines()):
        return  # Somebody else has diverted it, and must end that.
    start_timer(RETURN, request["seconds"], *END_DIVERSION)
    run(*START_DIVERSION)


def end_diversion(_: Dict[str, Any]) -> None:
    """Ends the diversion if it is ours, which its timer shows."""
    if is_active(RETURN + ".timer"):
        run(*END_DIVERSION)
        run("systemctl", "stop", RETURN + ".timer")


def run_action(request: Dict[str, Any]) -> Dict[str, Any]:
    """Runs the request's action. The reply has its `result` or `error`, and the `commands` that ran."""
    writing = (arm, load, prolong, confirm, end_timer, revert, divert, end_diversion)
    reading = (read, links, reaches, differing, planned_commands, is_armed)
    actions: Dict[str, Any] = {action.__name__: action for action in (*reading, *writing)}
    COMMANDS_RUN.clear()
    reply = {"began": time.monotonic(), "commands": COMMANDS_RUN}
    try:
        if actions[request["action"]] in writing:
            # Held until this program ends, so that a call waits for one whose controller was killed.
            fcntl.flock(os.open(SAVED_CONFIG.parent, os.O_RDONLY), fcntl.LOCK_EX)
        return {**reply, "result": actions[request["action"]](request)}
    except (RefusedError, OSError) as error:
        return {**reply, "error": str(error)}
    except Exception as error:  # The commands that ran are reported even so.
        return {**reply, "error": f"unexpected {type(error).__name__}: {error}"}

"""Updates Slurm's files and daemons for MIG instances. Runs on their hosts."""

import fcntl
import os
import re
import time
from typing import Any, Dict, List, Optional

from lifecycle.node.atomic import replace_file
from lifecycle.node.gpus.settings import GpuError
from lifecycle.node.gpus.smi import gpu_states
from lifecycle.node.reading import output_of, text_of
from lifecycle.node.slurm.commands import SlurmError, SlurmRecord, scontrol, slurm_command, slurm_records
from lifecycle.node.slurm.gres import (
    GRES_CONF,
    SLURM_CONF,
    gres_changes_in,
    gres_conf_with,
    gres_counts,
    gres_devices_in,
    gres_devices_of,
    slurm_conf_with,
)

_SECONDS_TO_REGISTER = 90


def slurm_conf_changed_by(wanted: Dict[str, Any]) -> str:
    """Returns slurm.conf with these changes. `wanted` has a change for each node, or None for whole GPUs."""
    text = text_of(SLURM_CONF) or ""
    changes = {node: change for node, change in {**gres_changes_in(text), **wanted}.items() if change}
    text = slurm_conf_with(text, changes)
    missing = sorted(set(changes) - set(gres_changes_in(text)))
    if missing:
        raise GpuError(f"{SLURM_CONF} has no GPUs for {', '.join(missing)}; apply the bootstrap stage first")
    return text


def write_own_gres(node: str, gres: Optional[str], check: bool) -> bool:
    """Writes the node's own slurm.conf and gres.conf, unless `check` is true. Returns whether they differed."""
    slurm_conf, gres_conf = text_of(SLURM_CONF) or "", text_of(GRES_CONF) or ""
    texts = {}
    if gres_changes_in(slurm_conf).get(node, {}).get("gres") != gres:
        texts[SLURM_CONF] = slurm_conf_changed_by({node: gres and {"gres": gres, "layout": ""}})
    devices = gres_devices_of(gpu_states(with_instances=True), gres) if gres else []
    if devices != gres_devices_in(gres_conf):
        texts[GRES_CONF] = gres_conf_with(gres_conf, devices)
    for path, text in texts.items() if not check else ():
        replace_file(path, text)
    return bool(texts)


def restart_slurm_daemon(name: str) -> None:
    output_of(["systemctl", "reset-failed", name], check=False)
    output_of(["systemctl", "restart", name])


def update_controller_gres(wanted: Dict[str, Any], must_be_accepted: bool, check: bool) -> List[str]:
    """Updates the controller, and returns the nodes whose GRES changed. Raises GpuError."""
    if not os.path.exists(SLURM_CONF):
        return _update_controller_gres(wanted, must_be_accepted, check)
    # The workers of several zones may call at once.
    folder = os.open(os.path.dirname(SLURM_CONF), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        return _update_controller_gres(wanted, must_be_accepted, check)
    except SlurmError as error:
        raise GpuError(str(error)) from None
    finally:
        os.close(folder)


def _update_controller_gres(wanted: Dict[str, Any], must_be_accepted: bool, check: bool) -> List[str]:
    text, known = slurm_conf_changed_by(wanted), gres_changes_in(text_of(SLURM_CONF) or "")
    lines = dict(re.findall(r"(?m)^NodeName=(\S+) [^#\n]*Gres=(\S+)", text))
    gres = {node: lines[node] for node in wanted if node in lines}
    shown = _nodes_in_slurm()
    changing = [
        node
        for node in sorted(gres)
        if known.get(node) != wanted[node] or (node in shown and _why_not_accepted(shown[node], gres[node], False))
    ]
    if check or not changing:
        return changing
    # slurmctld kills the jobs of a node whose GRES it finds changed when it starts.
    if output_of(["systemctl", "is-active", "slurmctld"], check=False).strip() == "active":
        jobs = slurm_command("squeue", "--all", "--noheader", "--format=%i", "--nodelist=" + ",".join(changing)).split()
        if jobs:
            raise GpuError(f"Slurm would kill job {', '.join(jobs[:5])} if the GRES of its node changed")
    replace_file(SLURM_CONF, text)
    restart_slurm_daemon("slurmctld")
    refusals = _await_acceptance({node: gres[node] for node in changing})
    if refusals and must_be_accepted:
        raise GpuError("; ".join(f"Slurm does not accept {node}: {why}" for node, why in refusals.items()))
    return changing


def _await_acceptance(gres: Dict[str, str]) -> Dict[str, str]:
    """Waits until the nodes have registered with their new GRES. Returns those that have not, with the reason."""
    deadline = time.monotonic() + _SECONDS_TO_REGISTER
    while True:
        shown = _nodes_in_slurm()
        reasons = {node: _why_not_accepted(shown.get(node, {}), expected, True) for node, expected in gres.items()}
        refusals = {node: why for node, why in reasons.items() if why}
        if not refusals or time.monotonic() >= deadline:
            break
        time.sleep(0.5)
    for node in set(gres) - set(refusals):
        if shown[node].get("Reason", "").startswith("gres/gpu count "):  # Slurm's own drain, for a past mismatch.
            scontrol("update", f"NodeName={node}", "State=RESUME")
    return refusals


def _why_not_accepted(fields: SlurmRecord, gres: str, must_answer: bool) -> Optional[str]:
    if gres_counts(fields.get("Gres", "")) != gres_counts(gres):
        return f"it has Gres={fields.get('Gres')} and not {gres}"
    if "INVALID_REG" in fields.get("State", ""):
        return "its registration is invalid; see the logs of slurmd and slurmctld"
    return "its slurmd has not registered" if must_answer and fields.get("SlurmdStartTime") == "None" else None


def _nodes_in_slurm() -> Dict[str, SlurmRecord]:
    try:
        return slurm_records(scontrol("--all", "--oneliner", "show", "nodes"), "NodeName")
    except SlurmError:
        return {}

"""Finds the changes in a plan that need more consent than `--yes`."""

from collections.abc import Iterable
from dataclasses import dataclass

from lifecycle.engine.scan.result import TargetResult
from lifecycle.names import fold
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import describe


@dataclass(frozen=True)
class Waivers:
    """Safeguards that the user has switched off. Unlike consent, this lasts for one command and not for the run."""

    skip_drain: bool = False
    outside_window: bool = False

    @property
    def flags(self) -> str:
        """The command-line flags that were given, as text."""
        return " ".join(f"--{name.replace('_', '-')}" for name, is_set in vars(self).items() if is_set)


NO_WAIVERS = Waivers()


def in_use_by(what: str) -> str:
    """Returns the objection to removing a resource that has `what`, such as running jobs."""
    return f"would be removed while it has {what}"


def objections(
    steps: Iterable[TargetResult], consent: Consent, *, just_installed: frozenset[str] = frozenset()
) -> list[str]:
    """Returns why `steps` cannot be carried out with this consent, one line for each distinct reason.

    On targets in `just_installed`, files that came with the new image may be replaced without consent.
    """
    found: dict[tuple[str, str], list[str]] = {}

    def object_to(step: TargetResult, what: str, remedy: str) -> None:
        found.setdefault((f"{step.stage} {what}", remedy), []).append(step.target)

    for step in steps:
        for address, reason in step.snapshot.refused.items():
            object_to(step, f"{describe(address)} is refused: {reason}", "")
        if step.target not in consent.irreversible_on:
            for address, reason in step.snapshot.irreversible.items():
                object_to(step, f"{describe(address)} has no way back: {reason}", "--allow-irreversible")
        if step.target not in consent.wipe:
            for address, what in step.snapshot.erases.items():
                object_to(step, f"{describe(address)} loses {what}", "--wipe")
        if not consent.force_delete:
            for address, what in step.snapshot.removes_in_use.items():
                object_to(step, f"{describe(address)} {in_use_by(what)}", "--force-delete")
        if not consent.lock_out_users:
            for address, who in step.snapshot.blocks_jobs_of.items():
                object_to(step, f"{describe(address)} would stop the jobs of {who} from starting", "--lock-out-users")
        if not consent.overwrite_drift:
            for address, what in step.snapshot.overwrites_edits.items():
                object_to(step, f"{describe(address)} would overwrite {what}, changed by hand", "--overwrite-drift")
        for difference in step.differences:
            address = difference.address
            is_ours = step.target in just_installed or (step.baseline and address in step.baseline.entries)
            if difference.hand_edit and not consent.overwrite_drift:
                object_to(step, f"{describe(address)} was changed by hand", "--overwrite-drift")
            replaces = difference.observed is not None and step.wanted[address].guarded
            if replaces and not is_ours and not consent.replace_existing:
                object_to(step, f"{describe(address)} exists and was not put there by this site", "--replace-existing")

    lines = []
    for (what, remedy), targets in found.items():
        names = fold(targets)
        flag = f"{remedy} '{names}'" if remedy in ("--allow-irreversible", "--wipe") else remedy
        lines.append(f"{names}: {what}" + (f" (to go ahead, add {flag})" if remedy else ""))
    return lines

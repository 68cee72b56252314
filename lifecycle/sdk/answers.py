"""Calls to an owner, after which every target has an answer. Silence is never taken for success."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from lifecycle.sdk.document import Listing, Observation, Snapshot, Work, describe
from lifecycle.sdk.owner import Outcome, Outcomes, Owner

AnswerT = TypeVar("AnswerT", Observation, Snapshot, Listing, Outcome)
AskedT = TypeVar("AskedT", bound=Collection[str])
_SILENT = "the stage's owner gave no answer for it"


def observe(owner: Owner, work: Work) -> dict[str, Observation]:
    observations = _complete(owner.observe, work, Observation(error=_SILENT))
    for target, observation in observations.items():
        if not observation.error and (
            missed := work[target].keys() - observation.state.keys() - observation.unreadable.keys()
        ):
            observations[target] = replace(
                observation, unreadable=observation.unreadable | dict.fromkeys(missed, _SILENT)
            )
    return observations


def snapshot(owner: Owner, work: Work) -> dict[str, Snapshot]:
    snapshots = _complete(owner.snapshot, work, Snapshot(error=_SILENT))
    for target, taken in snapshots.items():
        if not taken.error and (missed := work[target].keys() - taken.resources.keys() - taken.refused.keys()):
            snapshots[target] = Snapshot(error=f"no snapshot could be taken of {describe(min(missed))}")
    return snapshots


def list_all(owner: Owner, work: Work) -> dict[str, Listing]:
    return _complete(owner.list_all, work, Listing(error=_SILENT))


def outcomes(action: Callable[[AskedT], Outcomes], asked: AskedT) -> Outcomes:
    return _complete(action, asked, Outcome(error=_SILENT))


def why_unknown(observation: Observation) -> str | None:
    reasons = [f"{describe(address)}: {reason}" for address, reason in observation.unreadable.items()]
    return observation.error or "; ".join(reasons) or None


def _complete(call: Callable[[AskedT], Mapping[str, AnswerT]], asked: AskedT, silence: AnswerT) -> dict[str, AnswerT]:
    answers = call(asked) if asked else {}
    return {target: answers.get(target, silence) for target in asked}

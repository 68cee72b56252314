"""Calls an owner, and makes sure that every target has an answer. A missing answer becomes an error."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from lifecycle.sdk.document import Work, describe
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.snapshot import Snapshot

AnswerT = TypeVar("AnswerT", Observation, Snapshot, Listing, Outcome)
AskedT = TypeVar("AskedT", bound=Collection[str])
_NO_ANSWER = "the stage's owner gave no answer for it"


def observe(owner: Owner, work: Work) -> dict[str, Observation]:
    """Returns each target's observation. A resource that the owner did not mention is unreadable."""
    observations = _call_for_all(owner.observe, work, Observation(error=_NO_ANSWER))
    for target, observation in observations.items():
        if not observation.error and (
            missed := work[target].keys() - observation.state.keys() - observation.unreadable.keys()
        ):
            observations[target] = replace(
                observation, unreadable=observation.unreadable | dict.fromkeys(missed, _NO_ANSWER)
            )
    return observations


def snapshot(owner: Owner, work: Work) -> dict[str, Snapshot]:
    """Returns each target's snapshot. One that lacks a resource is replaced by an error."""
    snapshots = _call_for_all(owner.snapshot, work, Snapshot(error=_NO_ANSWER))
    for target, taken in snapshots.items():
        if not taken.error and (missed := work[target].keys() - taken.resources.keys() - taken.refused.keys()):
            snapshots[target] = Snapshot(error=f"no snapshot could be taken of {describe(min(missed))}")
    return snapshots


def list_all(owner: Owner, work: Work) -> dict[str, Listing]:
    """Returns each target's listing."""
    return _call_for_all(owner.list_all, work, Listing(error=_NO_ANSWER))


def outcomes(action: Callable[[AskedT], Outcomes], asked: AskedT) -> Outcomes:
    """Calls one of an owner's methods that return outcomes, such as `apply`, and returns one for each target."""
    return _call_for_all(action, asked, Outcome(error=_NO_ANSWER))


def why_unknown(observation: Observation) -> str | None:
    """Returns why the observation is incomplete, or None if everything was read."""
    reasons = [f"{describe(address)}: {reason}" for address, reason in observation.unreadable.items()]
    return observation.error or "; ".join(reasons) or None


def _call_for_all(
    call: Callable[[AskedT], Mapping[str, AnswerT]], asked: AskedT, no_answer: AnswerT
) -> dict[str, AnswerT]:
    answers = call(asked) if asked else {}
    return {target: answers.get(target, no_answer) for target in asked}

"""Calls an owner, and makes sure that every target has an answer. A missing answer becomes an error."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from lifecycle.sdk.document import Work, describe
from lifecycle.sdk.observation import Listing, Observation, Survey
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.snapshot import Snapshot

AnswerT = TypeVar("AnswerT", Observation, Snapshot, Listing, Outcome)
AskedT = TypeVar("AskedT", bound=Collection[str])
_NO_ANSWER = "the stage's owner gave no answer for it"


def observe(owner: Owner, work: Work) -> dict[str, Observation]:
    """Returns each target's observation. A resource that the owner did not mention is unreadable."""
    return _complete(owner.observe(work) if work else {}, work)


def survey(owner: Owner, works: Sequence[Work], to_list: Work) -> Survey:
    """Returns what `observe` gives for each of `works`, and a listing for each target of `to_list`."""
    found = owner.survey(works, to_list) if to_list or any(works) else Survey([{} for _ in works], {})
    return Survey(
        [_complete(observations, work) for observations, work in zip(found.observations, works, strict=True)],
        _for_all(found.listings, to_list, Listing(error=_NO_ANSWER)),
    )


def _complete(found: Mapping[str, Observation], work: Work) -> dict[str, Observation]:
    observations = _for_all(found, work, Observation(error=_NO_ANSWER))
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
    return _for_all(call(asked) if asked else {}, asked, no_answer)


def _for_all(answers: Mapping[str, AnswerT], asked: Collection[str], no_answer: AnswerT) -> dict[str, AnswerT]:
    return {target: answers.get(target, no_answer) for target in asked}

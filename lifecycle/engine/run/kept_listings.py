"""Stores listings from before a change until they are compared, so that a killed command does not lose them."""

import base64
import json
from collections.abc import Collection, Mapping

from pydantic import BaseModel

from lifecycle.sdk.document import to_rows
from lifecycle.sdk.observation import Listing
from lifecycle.state.pruning import STEP_NOTES
from lifecycle.state.store import Store


class _StoredListing(BaseModel):
    step: int
    sealed: str
    """The listing's rows as JSON, encrypted and in base64."""


class KeptListings:
    """The stored listings of one stage's steps, encrypted. One that another step has left behind does not count."""

    def __init__(self, store: Store, stage: str, steps: Mapping[str, int]) -> None:
        """`steps` has each target's step id."""
        self._store, self._topic, self._steps = store, STEP_NOTES + stage, steps

    def load(self, targets: Collection[str]) -> dict[str, Listing]:
        found = {}
        for target, note in self._store.notes(self._topic, targets).items() if targets else ():
            stored = _StoredListing.model_validate(note)
            if target in targets and stored.step == self._steps[target]:
                rows = json.loads(self._store.vault.cipher.unseal(self._topic, base64.b64decode(stored.sealed)))
                found[target] = Listing({(kind, key): fields for kind, key, fields in rows}, is_changed_only_by_us=True)
        return found

    def save(self, listings: Mapping[str, Listing]) -> None:
        notes = {}
        for target, listing in listings.items():
            sealed = self._store.vault.cipher.seal(self._topic, json.dumps(list(to_rows(listing.state))).encode())
            notes[target] = _StoredListing(
                step=self._steps[target], sealed=base64.b64encode(sealed).decode()
            ).model_dump()
        if notes:
            self._store.set_notes(self._topic, notes)

    def forget(self, targets: Collection[str]) -> None:
        if targets:
            self._store.set_notes(self._topic, dict.fromkeys(targets))

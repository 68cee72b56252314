"""Listings from before a change, kept until they are compared, so that a killed command does not lose them."""

import base64
import json
from collections.abc import Collection, Mapping

from lifecycle.sdk.document import Listing, to_rows
from lifecycle.state.store import Store


class KeptListings:
    def __init__(self, store: Store, stage: str, steps: Mapping[str, int]) -> None:
        """`steps` are by target. What another step has left behind does not count."""
        self._store, self._topic, self._steps = store, f"listed before a change of {stage}", steps

    def load(self, targets: Collection[str]) -> dict[str, Listing]:
        found = {}
        for target, note in self._store.notes(self._topic, targets).items() if targets else ():
            if target in targets and note["step"] == self._steps[target]:
                rows = json.loads(self._store.vault.cipher.unseal(self._topic, base64.b64decode(note["sealed"])))
                found[target] = Listing({(kind, key): fields for kind, key, fields in rows}, is_kept=True)
        return found

    def save(self, listings: Mapping[str, Listing]) -> None:
        notes = {}
        for target, listing in listings.items():
            sealed = self._store.vault.cipher.seal(self._topic, json.dumps(list(to_rows(listing.state))).encode())
            notes[target] = {"step": self._steps[target], "sealed": base64.b64encode(sealed).decode()}
        self._store.set_notes(self._topic, notes)

    def forget(self, targets: Collection[str]) -> None:
        self._store.set_notes(self._topic, dict.fromkeys(targets))

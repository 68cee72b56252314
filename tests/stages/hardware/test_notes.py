"""The stage's notes keep the JSON that the release stored."""

import json

import pytest

from lifecycle.stages.hardware.acceptance.run import BandwidthNote
from lifecycle.stages.hardware.bios.notes import AttributeValues
from lifecycle.stages.hardware.serials import SerialRecord, updated
from lifecycle.stages.hardware.server import Part, Server

SERIALS = '{"server": {"server": "S1"}, "gpus": {"GPU0": "G1", "GPU1": null}, "inside": {"GPU 0000:10:00.0": "7"}}'


@pytest.mark.parametrize(
    ("model", "stored"),
    [
        (BandwidthNote, '{"command": "all_reduce_perf -g 8", "gb_per_second": 478.5}'),
        (AttributeValues, '{"Cores": 8, "Functions": "8", "Turbo": true, "Ratio": 1.5}'),
        (SerialRecord, SERIALS),
    ],
)
def test_a_stored_note_is_written_back_unchanged(model, stored):
    assert json.dumps(model.model_validate(json.loads(stored)).model_dump()) == stored


def test_a_scan_leaves_the_stored_record_as_it_was_so_that_a_change_is_noticed():
    record = SerialRecord.model_validate_json(SERIALS)
    server = Server(identity="S1", parts={"gpus": [Part("GPU0", serial="G9"), Part("GPU1", serial="G2")]})
    assert updated(record, server, tracking=True).slots("gpus") == {"GPU0": "G1", "GPU1": "G2"}
    assert record.model_dump() == json.loads(SERIALS)

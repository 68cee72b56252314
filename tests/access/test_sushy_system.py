import pytest
import sushy

from lifecycle.access.redfish.sushy_system import sushy_system
from lifecycle.errors import TargetError
from tests.stages.hardware.bmcs import ROOT, on

SYSTEM = f"{ROOT}/Systems/1"


def set_boot_source(redfish):
    with sushy_system(redfish) as system:
        system.set_system_boot_options(sushy.BootSource.HDD)


@pytest.mark.parametrize(
    ("statuses", "etags"),
    [
        ([204], ['W/"1"']),
        ([412, 204], ['W/"1"', '"1"']),
        ([412, 412, 204], ['W/"1"', '"1"', None]),
        ([412, 412, 412], ['W/"1"', '"1"', None]),
        ([400], ['W/"1"']),
    ],
)
def test_a_refused_etag_is_tried_in_its_strong_form_and_then_left_out(bmc, access, statuses, etags):
    bmc[SYSTEM] |= {"Name": "s", "Boot": {"BootSourceOverrideTarget@Redfish.AllowableValues": ["Hdd"]}}
    respond, sent = bmc.respond, []

    def respond_with_etag(method, path, headers, body):
        if method == "PATCH":
            sent.append(headers["If-Match"])
            return statuses[len(sent) - 1], None, {}
        status, document, answered = respond(method, path, headers, body)
        return status, document, answered | {"ETag": 'W/"1"'}

    bmc.respond = respond_with_etag
    if statuses[-1] == 204:
        on(access, set_boot_source)
    else:
        with pytest.raises(TargetError, match=f"returned code {statuses[-1]}"):
            on(access, set_boot_source)
    assert sent == etags

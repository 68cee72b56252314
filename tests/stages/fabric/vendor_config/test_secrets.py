"""Secrets in a program's arguments are hidden, and a switch's replies stay readable."""

import contextlib
import itertools
import json
import re

import pytest

from lifecycle import api
from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.records.plan import stored_plan_of
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from lifecycle.stages.fabric.eos.dialect import EOS
from lifecycle.stages.fabric.vendor_config import dialect, parts, resources, secrets
from lifecycle.stages.fabric.vendor_config.secrets import masked, scrubbed
from tests.stages.fabric.logs import log_of_last_run
from tests.stages.fabric.vendor_config.conftest import EosLeaf

on_eos = pytest.mark.parametrize("leaf_with", [EosLeaf], indirect=True)
DAEMON = "daemon TerminAttr"
EXEC = "exec /usr/bin/TerminAttr -cvaddr=192.0.2.5:9910 -cvauth=key,{} -taillogs"
KEY = "ntp authentication-key 1 md5 7 hunter2"


@pytest.mark.parametrize(
    "line",
    [
        EXEC,
        "exec /usr/bin/TerminAttr -ingestauth=key,{} -ingestvrf=mgmt",
        "exec /usr/bin/TerminAttr -cvopt DC1.auth=key,{0} -cvopt DC2.auth=key,{0}",
        "exec /usr/bin/TerminAttr -cvproxy=http://me:{0}@192.0.2.1:3128 -cvauth key,{0}",
        "exec /mnt/flash/agent password={0} token:{0} API_KEY={0} --client-secret={0} -v",
        "exec /mnt/flash/agent --password {0} -token {0} -v",
        "option api_key value {}",
        "action bash curl -u me:{0} -H Authorization: Bearer {0} https://{0}@example.org/",
        "schedule backup interval 60 command copy running-config scp:me:{}@192.0.2.1/x",
        "url https://me:{0}@example.org/ password {0}",
    ],
)
def test_only_the_secrets_of_a_line_are_hidden(line):
    assert masked(line.format("hunter2")) == masked(line.format("(hidden)")) == line.format("(hidden)")
    assert "hunter2" not in scrubbed("bad word 'hunter2'", [line.format("hunter2")])
    assert "hunter2" not in scrubbed(f"cannot apply: {line.format('hunter2')}")


def test_a_quoted_secret_is_hidden_whole():
    assert masked('exec agent -password="two words" -v') == "exec agent -password=(hidden) -v"


@pytest.mark.parametrize(
    "line",
    [
        "exec /usr/bin/TerminAttr -cvauth=token,/mnt/flash/cv.tok -smashexcludes=ale,kni",
        "exec /usr/bin/TerminAttr -cvauth=token-secure,/tmp/cv-onboarding-token",
        "neighbor 10.0.0.1 description key:rack-7",
        "set community 65000:1",
    ],
)
def test_a_line_without_a_secret_stays(line):
    assert masked(line) == line


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ("Invalid input (at token 3: 'Null0')", None),
        ("Invalid input (at token 5: 'hunter2')", "Invalid input (at token 5: '(hidden)')"),
        ("Invalid input (at token 5: 'hunt\\\\er')", "Invalid input (at token 5: '(hidden)')"),
        ("The key hunter2 is too short", "The key (hidden) is too short"),
        ("Password is not strong enough", None),
        (f"command '{KEY}' failed: invalid", "command 'ntp authentication-key 1 md5 (hidden)' failed: invalid"),
        ("Failed: tacacs-server key 7 theirs\nRetry", "Failed: tacacs-server key (hidden) Retry"),
    ],
)
def test_a_reply_loses_only_its_secrets(reply, shown):
    assert scrubbed(reply, ["bogus route 192.0.2.0/24 Null0", KEY]) == (shown or reply)


@on_eos
def test_a_syntax_error_reaches_the_terminal_and_the_log(leaf_with):
    site = leaf_with().declare("bogus route 192.0.2.0/24 Null0")
    for text in (site.run("apply", "--yes", code=3).text, log_of_last_run(site)):
        assert "Invalid input (at token 3: 'Null0')" in " ".join(text.split())


def declare(leaf, key):
    return leaf.declare(DAEMON, f"  {EXEC.format(key)}")


@on_eos
def test_terminattrs_key_is_in_no_plan_and_no_log(leaf_with):
    leaf = leaf_with()
    site = declare(leaf, "hunter2")
    for text in (
        site.run("plan", "--commands", "--json", code=2).text,
        site.run("apply", "--yes", code=0).text,
        log_of_last_run(site),
    ):
        assert "key,(hidden)" in text
        assert "hunter2" not in text
    assert leaf.has(DAEMON, EXEC.format("hunter2"))


@contextlib.contextmanager
def as_the_earlier_release():
    """Leaves a program's arguments unmasked."""
    caches = (EOS._meaning, dialect.has_unmasked_secret, masked, parts._field_prefix, resources._shared_resource)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(secrets, "_IN_ARGUMENTS", re.compile("(?!)"))
            for cache in caches:
                cache.cache_clear()
            yield
    finally:
        for cache in caches:
            cache.cache_clear()


@on_eos
@pytest.mark.parametrize(
    "then", ["new key", *(pytest.param(then, marks=pytest.mark.soak) for then in ("rollback", "drop", "hand edit"))]
)
def test_a_line_that_was_stored_with_its_key_is_still_ours(leaf_with, then):
    leaf = leaf_with()
    before, site = leaf.running(), declare(leaf, "hunter2")
    with as_the_earlier_release(), api.open_site(site.root) as opened:
        assert "hunter2" in (plan := opened.plan()).text()
        assert opened.apply(plan).status is api.RunStatus.APPLIED
    said = site.run("plan", code=0).text
    if then == "hand edit":
        leaf.type(DAEMON, EXEC.format("hunter3"))
        assert "--overwrite-drift" in site.run("apply", "--yes", code=1).text
        return
    if then == "new key":
        said += declare(leaf, "hunter3").run("apply", "--yes", code=0).text
        assert leaf.under(DAEMON) == [EXEC.format("hunter3")]
    if then == "rollback":
        site.run("rollback", "--yes", code=0)
    else:
        said += leaf.declare("vlan 1").run("apply", "--yes", code=0).text
    assert leaf.running() - {("vlan 1",)} == leaf.saved() - {("vlan 1",)} == before - {("vlan 1",)}
    assert "hunter" not in said


@pytest.fixture
def upgraded(leaf_with):
    """A leaf to which the earlier release has applied a port and TerminAttr's line."""
    leaf = leaf_with()
    leaf.switch.fabric.connect(("leaf1", "Ethernet1"), ("gpu01", "rail0"))
    fabric = {
        "manage": ["lines", "ports"],
        "nodes": "gpu01",
        "rails": 1,
        "lines": {"leaf": [DAEMON, f"  {EXEC.format('hunter2')}"]},
        "checks": {"window": "0.1s"},
    }
    leaf.site.write(fabric=json.dumps(fabric), drift="repair: {kinds: ports}")
    with as_the_earlier_release(), api.open_site(leaf.site.root) as opened:
        assert opened.apply().succeeded
    return leaf


@on_eos
def test_a_repair_leaves_a_line_that_was_stored_with_its_key_alone_and_does_not_show_it(upgraded):
    leaf, as_applied, said = upgraded, upgraded.running(), []
    leaf.type("interface Ethernet1", "description by hand")
    leaf.type(DAEMON, EXEC.format("hunter3"))
    edited = {line for line in leaf.running() if line[0] == DAEMON}
    with api.open_site(leaf.site.root) as opened:
        opened.drift()
        repaired = opened.repair(on_plan=lambda preview: said.extend((preview.plan.text(), preview.plan.to_json())))
        assert repaired.result.succeeded
        run = opened.runs()[0]
        said += [run.to_json(), *(entry.message for entry in opened.log(run.record.id))]
        with open_workspace(leaf.site.root, installed_stages(), Events()) as workspace:
            left_alone = stored_plan_of(run.record, workspace.store.vault).holds
        with pytest.raises(api.LifecycleError) as refusal:
            opened.hold("leaf1", f"{DAEMON} > {EXEC.format('x')}", reason="by hand")
    assert leaf.running() == {line for line in as_applied if line[0] != DAEMON} | edited
    assert "description: by hand -> gpu01 rail0" in said[0]
    assert [hold.key for hold in left_alone] == [f"{DAEMON} > {EXEC.format('(hidden)')}"]
    assert "hunter" not in f"{said} {refusal.value}"


@on_eos
def test_a_hold_on_a_line_that_was_stored_with_its_key_still_holds(upgraded):
    leaf = upgraded
    with as_the_earlier_release(), api.open_site(leaf.site.root) as opened:
        opened.hold("leaf1", f"{DAEMON} > {EXEC.format('hunter2')}", reason="by hand")
    leaf.type(DAEMON, EXEC.format("hunter3"))
    with api.open_site(leaf.site.root) as opened:
        opened.apply(consent=api.Consent(overwrite_drift=True))
    assert leaf.under(DAEMON) == [EXEC.format("hunter3")]


def test_the_short_cut_for_addresses_passes_no_line_that_would_be_masked(monkeypatch):
    quick = secrets._ONLY_ADDRESSES
    words = [*re.findall(r"[a-z][a-z -]+", quick.pattern), "10.0.0.1/31", "7", "password", "key", "hunter2"]
    lines = list(filter(quick.fullmatch, map(" ".join, itertools.product(words, repeat=3))))
    assert "neighbor 10.0.0.1/31 peer group fabric" in lines
    monkeypatch.setattr(secrets, "_ONLY_ADDRESSES", re.compile("(?!)"))
    assert list(map(masked, lines)) == lines

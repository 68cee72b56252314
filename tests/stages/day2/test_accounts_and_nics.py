"""What day2.yaml makes of users and NICs, and what it turns away."""

import pytest

from tests.kinds.public_keys import public_key
from tests.stages.day2.declaring import Declaring

KEY = public_key(1)
PRIVATE = "-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0\n-----END OPENSSH PRIVATE KEY-----\n"
BOOTSTRAP = "{time_servers: [127.0.0.1], slurm: {controller: gpu01, nodes: {gpu: {cpus: 1, memory_mib: 1024}}}}"


@pytest.fixture
def site(tmp_path):
    return Declaring(tmp_path)


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (f"keys: {KEY[:-8]}", "cut short"),
        (f"keys: {KEY.replace('ssh-ed25519', 'ssh-rsa')}", "not of the type"),
        (f"keys: no-ptty {KEY}", "option that sshd does not know"),
        (f"keys: from=10.0.0.1 {KEY}", "option that sshd does not know"),
        (f'keys: "{KEY} a\\n{public_key(2)}"', "one line"),
        ("keys: ada.pub", "key_files"),
        ("key_files: private", "private:1: this is a private key"),
        ("key_files: empty", "holds no key"),
        ("exclusive: true", "would remove every key"),
        ('comment: "a:0:0"', "not a comment"),
        ("home: /home/../etc", "plain, absolute path"),
        ("group: ml, gid: 5000", "ml: 5000"),
    ],
)
def test_a_bad_user_is_named(site, user, cause):
    (site.root / "private").write_text(PRIVATE)
    (site.root / "empty").write_text("# nobody\n")
    said = site.errors(f"users: {{ada: {{{user}}}}}")
    assert cause in said
    assert "c2VjcmV0" not in said


def test_a_key_is_the_same_from_a_utf_16_file_and_under_another_comment(site):
    (site.root / "ada.pub").write_text(f"{KEY} laptop\r\n", "utf-16")
    document = site.document(f"users: {{ada: {{key_files: ada.pub}}, bob: {{keys: {KEY} other}}}}")
    assert document["ssh_keys", "ada"].fields == document["ssh_keys", "bob"].fields
    assert list(document["ssh_keys", "ada"].fields.values()) == ["no options"]


def test_rails_take_the_defaults_and_leave_their_mtu_to_bootstrap(site):
    site.write(fabric="{nodes: gpu, roce: true}")
    assert site.document("nics: {rails: from_fabric}")["nics", "rail0"].fields["at_boot"] == {
        "mtu": 9000,
        "trust": "dscp",
        "dscp_map": "0-7:0 8-15:1 16-23:2 24-31:3 32-39:4 40-47:5 48-55:6 56-63:7",
        "pfc": [3],
        "traffic_class": 106,
        "cnp_dscp": 48,
        "cnp_priority": 6,
    }
    document = site.write(bootstrap=BOOTSTRAP).document("nics: {rails: from_fabric, eth5: from_fabric}")
    assert {name: resource.fields.get("mtu") for (_, name), resource in document.items()} == {
        "rail0": None,
        "eth5": 9000,
    }


@pytest.mark.parametrize(
    ("roce", "nics", "cause"),
    [
        (None, "rails: from_fabric", "the site has no fabric.yaml"),
        ("false", "rails: from_fabric", "fabric.yaml has no `roce`"),
        ("{dscp: 48}", "rails: from_fabric", "dscp and cnp_dscp are both 48"),
        ("{priority: 6}", "rails: from_fabric", "priority and cnp_priority are both 6"),
        ("{dscp: 64}", "rails: from_fabric", "63"),
        ("true", "rails: {mtu: 1500}", "mtu"),
        ("true", "rails: {revert_timer: true}", "does not cover NICs"),
        ("true", "rails: from_fabric, rail0: from_fabric", "also declared"),
        ("true", "'ens[8-1]': from_fabric", "range"),
        ("true", "a123456789012345: from_fabric", "15 characters"),
    ],
)
def test_nics_need_a_workable_intent_and_cannot_disagree_with_it(site, roce, nics, cause):
    if roce:
        site.write(fabric=f"{{nodes: gpu, roce: {roce}}}")
    assert cause in site.errors(f"nics: {{{nics}}}")

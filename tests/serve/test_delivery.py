import json

from ansible.parsing.vault import VaultLib, VaultSecret

from lifecycle import api
from tests.api.conftest import cluster  # noqa: F401
from tests.drift.fleet import Inbox


def test_a_webhook_in_ansible_vault_is_opened_with_the_sites_password_and_never_logged(cluster, caplog, monkeypatch):  # noqa: F811
    monkeypatch.setenv("VAULT_PASSWORD", "open sesame")
    monkeypatch.delenv("ANSIBLE_VAULT_PASSWORD_FILE", raising=False)
    site = api.open_site(cluster.root, catalog=cluster.catalog())
    settings = json.loads((cluster.root / "inventory/site.yaml").read_text())
    cluster.declare(site=settings | {"ansible": {"vault_password": "env:VAULT_PASSWORD"}})
    site.apply()
    cluster.nodes["n2"].config["motd"] = "a hand edit"
    with Inbox() as inbox, caplog.at_level("DEBUG", "lifecycle"):
        url = f"http://{inbox.address}/hook"
        (cluster.root / "hook").write_bytes(VaultLib().encrypt(url, VaultSecret(b"open sesame")))
        cluster.declare(drift={"notify": {"ops": {"webhook": "ansible-vault:hook"}}})
        site.drift()
    assert inbox.events() == [("appeared", "n2")]
    assert "webhook: POST -> HTTP 200" in caplog.text
    assert inbox.address not in caplog.text

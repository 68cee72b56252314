"""Secrets from a command, and from Ansible Vault."""

import logging

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from lifecycle.site import secret_sources
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.references import References


def encrypted(text):
    return VaultLib().encrypt(text, VaultSecret(b"open sesame"), vault_id="prod").decode()


def test_a_command_runs_once_in_the_site_and_never_offline(tmp_path):
    reference, references = "cmd:echo x >> calls; echo hunter2 | tr 2 3", References(tmp_path)
    References(tmp_path, offline=True).text(reference)
    assert [references.text(reference) for _ in range(3)] == ["hunter3"] * 3
    assert ((tmp_path / "calls").read_text(), references.redact("a hunter3 b")) == ("x\n", "a (secret) b")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo hunter2; echo sealed >&2; exit 3", "the command echo failed: sealed"),
        ("TOKEN=hunter2 true", "printed nothing"),
        ("sleep 60 # hunter2", "did not finish within"),
    ],
)
def test_a_command_that_fails_says_why(tmp_path, monkeypatch, command, message):
    monkeypatch.setattr(secret_sources, "COMMAND_SECONDS", 0.2 if "sleep" in command else 60)
    with pytest.raises(ProblemError, match=message) as error:
        References(tmp_path).text(f"cmd:{command}")
    assert "hunter2" not in error.value.cause


def test_a_command_is_logged_without_its_arguments_and_its_output(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "lifecycle")
    assert References(tmp_path).text("cmd:echo hunter2 | tee /dev/stderr") == "hunter2"
    assert "the command echo -> exit 0" in caplog.text
    assert "hunter2" not in caplog.text


def test_ansible_vault(tmp_path, monkeypatch):
    (tmp_path / "whole").write_text(encrypted("bmc: {password: 0644}\n"))
    (tmp_path / "values.yml").write_text("plain: x\ntoken: !vault |\n  " + encrypted("a b").replace("\n", "\n  "))
    monkeypatch.delenv("ANSIBLE_VAULT_PASSWORD_FILE", raising=False)
    for password, message in ((None, "there is no password"), ("cmd:echo wrong", "does not open whole")):
        with pytest.raises(ProblemError, match=message):
            References(tmp_path, vault_password=password).text("ansible-vault:whole")

    (tmp_path / "password").write_text("open sesame\n")
    monkeypatch.setenv("ANSIBLE_VAULT_PASSWORD_FILE", str(tmp_path / "password"))
    references = References(tmp_path)
    read = [references.text(f"ansible-vault:{name}") for name in ("whole", "whole#bmc/password", "values.yml#token")]
    assert read == ["bmc: {password: 0644}", "0644", "a b"]
    for name, message in (("whole#bnc", "has no key 'bnc'"), ("values.yml#plain", "no encrypted text")):
        with pytest.raises(ProblemError, match=message):
            references.text(f"ansible-vault:{name}")


def test_the_values_of_a_secret_document_are_masked_one_by_one(tmp_path):
    references = References(tmp_path)
    references.add_secret('login: {user: bob, words: [!unsafe first, "sec\\x6fnd"], code: 1234, locked: true}\n"broken')
    masked = references.redact("login bob first second 1234 true")
    assert masked == "login bob (secret) (secret) (secret) true"
    assert [references.holds_secret(value) for value in ({"a": ["x first"]}, 1234, "bob")] == [True, True, False]

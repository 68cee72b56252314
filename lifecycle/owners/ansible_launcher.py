"""Runs `ansible-playbook`, and reports what it decrypts with Ansible Vault, so that we can mask it.

It also adds our collection to those of the user, and collects less garbage, which would take a fifth of a short run.
"""

import atexit
import contextlib
import gc
import json
import os
from typing import Any

from lifecycle.paths import COLLECTIONS

ENVIRONMENT_FILE = "LIFECYCLE_ENVIRONMENT"
"""Names a file with more environment variables, so that ansible-runner cannot copy them into its artifacts."""
DECRYPTED_FILE = "LIFECYCLE_DECRYPTED"
"""Names a file to which each decrypted text is added before Ansible uses it, as one line of JSON."""


def _report_decrypted(path: str) -> None:
    """Makes Ansible and its forks add what they decrypt to the file.

    No plug-in is told of a decryption, so this wraps two methods.
    pyproject.toml bounds ansible-core to the releases on which that is tested.
    """
    from ansible.errors import AnsibleError
    from ansible.parsing.vault import EncryptedString, VaultLib, VaultSecretsContext

    decrypt, create = VaultLib.decrypt_and_get_vault_id, EncryptedString.__init__
    loaded: set[str] = set()
    reported: set[bytes] = set()
    bytes_read = 0

    def decrypt_and_report(vault: Any, vaulttext: Any) -> Any:
        nonlocal bytes_read
        result = decrypt(vault, vaulttext)
        # A binary file cannot appear in a message.
        with contextlib.suppress(UnicodeDecodeError), open(path, "a+b", buffering=0) as stream:
            line = json.dumps(result[0].decode()).encode()
            # Each fork decrypts for itself, so it reads what the others have added. The end may be half a line.
            stream.seek(bytes_read)
            lines, newline, _ = stream.read().rpartition(b"\n")
            reported.update(lines.split(b"\n"))
            bytes_read += len(lines + newline)
            if line not in reported:
                stream.write(line + b"\n")
        return result

    def create_and_report(value: Any, *, ciphertext: str) -> None:
        # Ansible decrypts a `!vault` value only when it is used, but a task may print it from a file on the node.
        create(value, ciphertext=ciphertext)
        if ciphertext not in loaded and (context := VaultSecretsContext.current(optional=True)):
            loaded.add(ciphertext)
            with contextlib.suppress(AnsibleError):
                VaultLib(context.secrets).decrypt(ciphertext)

    VaultLib.decrypt_and_get_vault_id, EncryptedString.__init__ = decrypt_and_report, create_and_report


if __name__ == "__main__":
    if path := os.environ.pop(ENVIRONMENT_FILE, None):
        with open(path) as stream:
            os.environ.update(json.load(stream) | os.environ)
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from ansible.cli.playbook import main  # isort: skip
    from ansible import constants

    # The variable for this would override the paths in the user's ansible.cfg.
    constants.COLLECTIONS_PATHS.insert(0, str(COLLECTIONS))
    if path := os.environ.pop(DECRYPTED_FILE, None):
        _report_decrypted(path)
    main()

"""Signs an image's digest file."""

import tempfile
from pathlib import Path

from lifecycle.host.programs import run

NAMESPACE = "lifecycle-image"


def sign(file: Path, key: Path) -> None:
    """Writes FILE.sig."""
    # Without a terminal, so that a key with a passphrase fails and does not prompt.
    run(
        *("setsid", "--wait", "ssh-keygen", "-Y", "sign", "-n", NAMESPACE, "-f", key, file),
        environment={"SSH_ASKPASS_REQUIRE": "never"},
        purpose="sign the image's digest",
    )


def check(key: Path) -> None:
    """Raises ProgramError if `key` cannot sign."""
    with tempfile.TemporaryDirectory() as folder:
        (trial := Path(folder, "trial")).touch()
        sign(trial, key)

"""Verifies detached signatures, by SSH keys or by OpenPGP keys."""

import base64
import binascii
import re
import tempfile
from pathlib import Path

from lifecycle.host.programs import ProgramStartError, run_program
from lifecycle.site.diagnostics import ProblemError

SSH_NAMESPACES = ("lifecycle-image", "file")
_SSH_KEY = re.compile(r"(?m)^[^#\n]*?((?:ssh|ecdsa|sk)-\S+[ \t]+AAAA\S+)")
_ARMOURED_KEY = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----.*?\n\s*\n(.*?)(?:\n=|\n-----END)", re.DOTALL)


def is_signed(data: bytes, signature: bytes, keys: bytes) -> bool:
    """Returns whether one of `keys` made `signature` of `data`. Raises ProblemError."""
    if b"PRIVATE KEY" in keys:
        raise ProblemError("`signed_by` names a private key", "Name the public half, and keep this one elsewhere.")
    signature = signature.removeprefix(b"\xef\xbb\xbf")
    if b"BEGIN SSH SIGNATURE" in signature:
        return _by_ssh_key(data, signature.replace(b"\r", b"").lstrip(), keys.decode("utf-8-sig", "replace"))
    return _by_openpgp_key(data, signature, keys)


def _by_ssh_key(data: bytes, signature: bytes, keys: str) -> bool:
    from asyncssh import sshsig

    signers = "".join(f'* namespaces="{",".join(SSH_NAMESPACES)}" {key}\n' for key in _SSH_KEY.findall(keys))
    try:
        allowed = sshsig.import_allowed_signers(signers)
        return sshsig.validate_sshsig(data, signature, "image", allowed)
    except ValueError:
        return False


def _by_openpgp_key(data: bytes, signature: bytes, keys: bytes) -> bool:
    try:
        keyring = b"".join(map(base64.b64decode, _ARMOURED_KEY.findall(keys))) or keys
    except binascii.Error:
        return False
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "keys.gpg").write_bytes(keyring)
        Path(folder, "signature").write_bytes(signature)
        argv = ["gpgv", "--homedir", folder, "--status-fd", "1", "--keyring", "keys.gpg", f"{folder}/signature", "-"]
        try:
            done = run_program(argv, input=data, check=False)
        except ProgramStartError as error:
            reason = "is not installed" if error.is_missing else f"cannot be run: {error.reason}"
            raise ProblemError(f"the signature is not an SSH signature, and gpgv {reason}", "Install it.") from None
    # The exit status would also pass a key that has expired, and fail for a second signature by an unknown key.
    return re.search(rb"(?m)^\[GNUPG:\] GOODSIG ", done.stdout) is not None

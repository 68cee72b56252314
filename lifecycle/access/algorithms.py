"""The order in which SSH's algorithms are offered. The sets are asyncssh's defaults."""

import asyncssh
from asyncssh.encryption import get_default_encryption_algs
from asyncssh.kex import get_default_kex_algs
from asyncssh.public_key import get_default_certificate_algs, get_default_public_key_algs


def _first(usual: list[bytes], *starts: bytes) -> list[str]:
    preferred = (each for start in starts for each in usual if each.startswith(start))
    return [each.decode() for each in dict.fromkeys((*preferred, *usual))]


# asyncssh's first choice, ChaCha20, sets up three ciphers in Python for every packet.
CIPHERS = _first(list(get_default_encryption_algs()), b"aes256-gcm", b"aes128-gcm")
# Post-quantum where both sides have it. Else P-256, since sshd's own code for Curve25519 takes a tenth of a login.
KEY_EXCHANGES = _first(list(get_default_kex_algs()), b"mlkem", b"sntrup", b"ecdh-sha2-nistp256")


def host_key_algorithms(trusted: list[asyncssh.SSHKey], *, certificates: bool) -> list[str]:
    """The trusted types first. Without the rest, a host whose key is now of another type would just hang up."""
    usual = get_default_public_key_algs()
    preferred = [algorithm for algorithm in usual if any(algorithm in key.sig_algorithms for key in trusted)]
    algorithms = (*(get_default_certificate_algs() if certificates else ()), *preferred, *usual)
    return [algorithm.decode() for algorithm in dict.fromkeys(algorithms)]

"""The order in which SSH's algorithms are offered. The sets are asyncssh's defaults."""

import asyncssh
from asyncssh.encryption import get_default_encryption_algs
from asyncssh.kex import get_default_kex_algs
from asyncssh.public_key import get_default_certificate_algs, get_default_public_key_algs


def _preferring(defaults: list[bytes], *prefixes: bytes) -> list[str]:
    preferred = (name for prefix in prefixes for name in defaults if name.startswith(prefix))
    return [name.decode() for name in dict.fromkeys((*preferred, *defaults))]


# asyncssh's first choice, ChaCha20, sets up three ciphers in Python for every packet.
CIPHERS = _preferring(list(get_default_encryption_algs()), b"aes256-gcm", b"aes128-gcm")
# Post-quantum where both sides have it. Otherwise P-256, since sshd's own code for Curve25519 takes a tenth of a login.
KEY_EXCHANGES = _preferring(list(get_default_kex_algs()), b"mlkem", b"sntrup", b"ecdh-sha2-nistp256")


def host_key_algorithms(trusted: list[asyncssh.SSHKey], *, certificates: bool) -> list[str]:
    """Returns all host key algorithms, with those of the trusted keys first.

    Without the others, a host whose key has changed its type would disconnect, and we could not say why.
    """
    defaults = get_default_public_key_algs()
    preferred = [algorithm for algorithm in defaults if any(algorithm in key.sig_algorithms for key in trusted)]
    algorithms = (*(get_default_certificate_algs() if certificates else ()), *preferred, *defaults)
    return [algorithm.decode() for algorithm in dict.fromkeys(algorithms)]

"""Computes digests."""

import sys


def sha256(content: bytes) -> str:
    """Returns the digest. Small files avoid `hashlib`, whose import takes as long as hashing a megabyte without it."""
    if len(content) < 2**16:
        try:
            return str(__import__("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256(content).hexdigest())
        except ImportError:
            pass
    import hashlib

    return hashlib.sha256(content).hexdigest()

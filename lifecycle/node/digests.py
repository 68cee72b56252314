"""Computes digests."""

import sys

# Loaded now, since a caller may later have a user's rights, and no access to Python's folder.
try:
    _new_sha256 = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
except ImportError:
    from hashlib import sha256 as _new_sha256


def sha256(content: bytes) -> str:
    """Returns the digest. Small files avoid `hashlib`, whose import takes as long as hashing a megabyte without it."""
    if len(content) < 2**16:
        return str(_new_sha256(content).hexdigest())
    import hashlib

    return hashlib.sha256(content).hexdigest()

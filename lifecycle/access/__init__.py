"""Verified connections to nodes, switches and BMCs."""

import warnings

# asyncssh names DSA's types when it is imported, and cryptography warns of each mention.
warnings.filterwarnings("ignore", message=".* is deprecated and support will be removed", module=r"asyncssh\.")

"""Reads the controller's apt settings, so that image builds get their packages the same way."""

import re

from lifecycle.host.programs import run

# With its own namespaces, an interrupted build leaves no mount and no process behind, even if we are killed.
MMDEBSTRAP = (
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("mmdebstrap", "--mode=root", "--variant=apt"),
)


def mirrors(origin: str, label: str) -> list[str]:
    """Returns the controller's apt sources whose Release file has this origin and label."""
    listing = run(
        *("apt-get", "indextargets", "--format", "$(REPO_URI)"),
        *(f"Origin: {origin}", f"Label: {label}", "Identifier: Packages"),
        purpose="read the host's apt sources",
    )
    return [uri for uri in listing.splitlines() if not uri.startswith("cdrom:")]


def transport_options() -> list[str]:
    """Returns apt's proxy and certificate settings, which may be needed to reach a mirror."""
    settings = run("apt-config", "dump", purpose="read the host's apt configuration")
    return re.findall(r"^Acquire::https?::(?:\S+::)?(?:Proxy|CaInfo)\S* \".+\";$", settings, re.MULTILINE | re.I)

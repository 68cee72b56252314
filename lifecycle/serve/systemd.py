"""Writes the systemd unit that keeps `lifecycle serve` or a worker running."""

import getpass
import re
import sys
from collections.abc import Sequence

from lifecycle.site.site import Site


def unit(site: Site, options: Sequence[str], *, zone: str | None = None) -> str:
    """Returns the unit for `serve`, or with `zone` for that zone's worker."""
    command = [sys.executable, "-P", "-m", "lifecycle", "worker" if zone else "serve", "--site", str(site.root)]
    command += options
    name, purpose = (f"{site.name}-{zone}", f"Worker for the zone {zone}") if zone else (site.name, "Drift scans")
    return f"""\
# Save as /etc/systemd/system/lifecycle-{name}.service
[Unit]
Description={purpose} of {site.name}
Wants=network-online.target
After=network-online.target

[Service]
User={getpass.getuser()}
ExecStart={" ".join(map(_quoted, command))}
# For the site's `env:` references.
EnvironmentFile=-/etc/lifecycle-{site.name}.env
Restart=always
RestartSec=10
# A change that is under way stops at its next safe point.
KillMode=mixed
TimeoutStopSec=1h
# A third of these can be connections that stay open between scans.
LimitNOFILE=16384
UMask=0077

[Install]
WantedBy=multi-user.target"""


def _quoted(word: str) -> str:
    """Quotes a word by the rules of systemd.service(5), which differ from a shell's."""
    if re.fullmatch(r"[\w@+=:,./-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'["\\\x00-\x1f]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'

"""A package repository of tiny packages, in a folder on a test host."""

import shlex

# The machine's own packages would only slow apt down. One has to own /etc, or dpkg would try to remove that.
_EMPTY_DATABASE = """
rm -rf /var/lib/apt/extended_states /var/lib/dpkg/triggers/*
printf '%s\\n' 'Package: skeleton' 'Status: install ok installed' 'Version: 1' 'Architecture: all' \\
    'Maintainer: test' 'Description: tiny' > /var/lib/dpkg/status
printf '%s\\n' /. /etc /etc/passwd > /var/lib/dpkg/info/skeleton.list
"""


def publish(host, *packages, postinst=None):
    """Each package is its name, its version and perhaps a line for its control file. `postinst` is by name."""
    script = [_EMPTY_DATABASE, "mkdir -p /opt/repository; cd /opt/repository"]
    for package in packages:
        name, version, *more = package.split(" ", 2)
        control = [f"Package: {name}", f"Version: {version}", "Architecture: all", "Maintainer: test", *more]
        script += [
            "rm -rf /tmp/tree; mkdir -p /tmp/tree/DEBIAN /tmp/tree/etc",
            f"printf '%s\\n' {shlex.join(control)} 'Description: tiny' > /tmp/tree/DEBIAN/control",
            f"echo shipped > /tmp/tree/etc/{name}.conf; echo /etc/{name}.conf > /tmp/tree/DEBIAN/conffiles",
        ]
        if commands := (postinst or {}).get(name):
            script += [
                f"printf '#!/bin/sh\\n%s\\n' {shlex.quote(commands)} > /tmp/tree/DEBIAN/postinst",
                "chmod 755 /tmp/tree/DEBIAN/postinst",
            ]
        script += [
            "dpkg-deb --build /tmp/tree new.deb",
            f"deb={name}_{version}.deb; mv new.deb $deb",
            "{ cat /tmp/tree/DEBIAN/control; echo Filename: ./$deb; echo Size: $(stat -c %s $deb)",
            "echo SHA256: $(sha256sum < $deb | cut -c -64); echo; } >> Packages",
        ]
    script += ["echo 'deb [trusted=yes] file:/opt/repository ./' > /etc/apt/sources.list", "apt-get update"]
    host.sh("\n".join(script))

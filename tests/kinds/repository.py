"""A package repository of tiny packages, in a folder on a test host."""

import shlex

# The machine's own packages would only slow apt down. One has to own /etc, or dpkg would try to remove that.
_EMPTY_DATABASE = """
rm -rf /var/lib/apt/extended_states /var/lib/dpkg/triggers/*
printf '%s\\n' 'Package: skeleton' 'Status: install ok installed' 'Version: 1' 'Architecture: all' \\
    'Maintainer: test' 'Description: tiny' > /var/lib/dpkg/status
printf '%s\\n' /. /etc /etc/passwd > /var/lib/dpkg/info/skeleton.list
"""


def publish(host, *packages, postinst=None, postrm=None, files=None):
    """Each package is NAME[:ARCH], its version and perhaps lines for its control file, with `;` between.

    It has the configuration file /etc/NAME.conf. Scripts and more files are given by name, or by "NAME VERSION".
    """
    script = [_EMPTY_DATABASE, "mkdir -p /opt/repository; cd /opt/repository"]
    for package in packages:
        key, version, *more = package.split(" ", 2)
        name, _, arch = key.partition(":")
        control = [f"Package: {name}", f"Version: {version}", f"Architecture: {arch or 'all'}", "Maintainer: test"]
        control += more[0].split("; ") if more else ()
        tree = {f"/etc/{name}.conf": "shipped\n"}
        tree |= (files or {}).get(name, {}) | (files or {}).get(f"{name} {version}", {})
        tree["/DEBIAN/conffiles"] = "".join(f"{path}\n" for path in tree if path.startswith("/etc/"))
        tree["/DEBIAN/control"] = "".join(f"{line}\n" for line in (*control, "Description: tiny"))
        for when, by_name in (("postinst", postinst), ("postrm", postrm)):
            if commands := (by_name or {}).get(name):
                tree[f"/DEBIAN/{when}"] = f"#!/bin/sh\n{commands}\n"
        script.append("rm -rf /tmp/tree")
        for path, text in tree.items():
            mode = 755 if text.startswith("#!") else 644
            script.append(f"printf %s {shlex.quote(text)} | install -D -m {mode} /dev/stdin /tmp/tree{path}")
        script += [
            "dpkg-deb --build -Znone /tmp/tree new.deb",
            f"deb={key.replace(':', '_')}_{version}.deb; mv new.deb $deb",
            "{ cat /tmp/tree/DEBIAN/control; echo Filename: ./$deb; echo Size: $(stat -c %s $deb)",
            "echo SHA256: $(sha256sum < $deb | cut -c -64); echo; } >> Packages",
        ]
    script += ["echo 'deb [trusted=yes] file:/opt/repository ./' > /etc/apt/sources.list", "apt-get update"]
    host.sh("\n".join(script))

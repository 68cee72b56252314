"""Makes a test host one of the RHEL family, with a repository of tiny RPMs in a folder."""

import shlex

ROCKY = 'ID="rocky"\nID_LIKE="rhel centos fedora"\nPRETTY_NAME="Rocky Linux 9.4"\n'
_SETTINGS = {
    "/etc/os-release": ROCKY,
    # Debian's rpm keeps its database in the home folder.
    "/etc/rpm/macros": "%_dbpath /var/lib/rpm\n%_topdir /tmp/rpmbuild\n%__os_install_post %{nil}\n",
    "/etc/dnf/dnf.conf": "[main]\ngpgcheck=0\ninstallonly_limit=2\ndiskspacecheck=0\n",
    "/etc/yum.repos.d/tiny.repo": "[tiny]\nname=tiny\nbaseurl=file:///opt/repository\n",
}


def publish(host, *packages, with_settings=()):
    """Each package is NAME[.ARCH], [EPOCH:]VERSION-RELEASE and perhaps lines for its spec file, with `;` between.

    Those named in `with_settings` have /etc/NAME.conf, which holds their version, and which rpm may replace.
    """
    for path, text in _SETTINGS.items():
        host.write(path, text)
    script = ["mkdir -p /opt/repository"]
    for package in packages:
        name_and_arch, full_version, *more = package.split(" ", 2)
        name, _, arch = name_and_arch.partition(".")
        epoch, _, rest = full_version.rpartition(":")
        version, release = rest.split("-")
        spec = [f"Name: {name}", f"Version: {version}", f"Release: {release}", *([f"Epoch: {epoch}"] if epoch else [])]
        spec += ["Summary: tiny", "License: MIT", *(more[0].split("; ") if more else ()), "%description"]
        if name in with_settings:
            spec += ["%install", f"mkdir -p %{{buildroot}}/etc; echo {version} > %{{buildroot}}/etc/{name}.conf"]
        spec += ["%files", f"%config /etc/{name}.conf"] if name in with_settings else ["%files"]
        script += [
            f"printf '%s\\n' {shlex.join(spec)} > /tmp/tiny.spec",
            f"rpmbuild --quiet -bb --target {arch or 'noarch'} --define '_rpmdir /opt/repository' /tmp/tiny.spec",
        ]
    host.sh("\n".join([*script, "createrepo_c --quiet /opt/repository"]))


def withdraw(host, pattern):
    host.sh(f"rm /opt/repository/*/{pattern}.rpm; createrepo_c --quiet /opt/repository")


def installed(host):
    return sorted(host.sh("rpm --query --all --queryformat '%{NEVRA} '").replace(".noarch", "").split())

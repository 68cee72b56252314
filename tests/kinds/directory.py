"""A real LDAP server on a test's host, with sssd or nslcd in front of it."""

import functools
import sys
from pathlib import Path

from tests.hosts import run, wait_until

PACKAGES = Path(sys.executable).parents[1] / "directory"
"""Unpacked there by `make test`."""
_SCHEMAS = "".join(f"include /etc/ldap/schema/{name}.schema\n" for name in ("core", "cosine", "nis"))
_ENTRIES = """\
dn: dc=test
objectClass: domain
dc: test

dn: uid=ada,dc=test
objectClass: account
objectClass: posixAccount
uid: ada
cn: ada
uidNumber: 7000
gidNumber: 7000
homeDirectory: /home/ada

dn: cn=ml,dc=test
objectClass: posixGroup
cn: ml
gidNumber: 7000
"""
_SSSD = """\
[sssd]
services = nss
domains = my-site.test
[domain/my-site.test]
id_provider = ldap
auth_provider = none
ldap_uri = ldap://127.0.0.1
ldap_search_base = dc=test
ldap_id_use_start_tls = false
"""
_CLIENTS = {
    "sss": ("/etc/sssd/sssd.conf", _SSSD, "sssd -D", "/var/lib/sss/pipes/nss"),
    "ldap": (
        "/etc/nslcd.conf",
        "uri ldap://127.0.0.1\nbase dc=test\nreconnect_retrytime 1\n",
        "nslcd",
        "/run/nslcd/socket",
    ),
}


@functools.cache
def _archive():
    return run("tar", "-c", "-C", PACKAGES, *(package.name for package in PACKAGES.iterdir()))


def join_directory(host, source, *, configured=True, server=True, client=True):
    """The directory has the user `ada` and the group `ml`. `source` is as in nsswitch.conf."""
    host.sh("tar -x --keep-directory-symlink --no-overwrite-dir -C /; ldconfig", _archive())
    host.write("/etc/nsswitch.conf", f"passwd: files {source}\ngroup: files {source}\nshadow: files\nhosts: files\n")
    path, config, command, socket = _CLIENTS[source]
    if configured:
        host.write(path, config)
        host.sh(f"chmod 600 {path}; mkdir -p /run/nslcd /srv/ldap")
    if server:
        host.write("/etc/slapd.conf", f"{_SCHEMAS}database ldif\nsuffix dc=test\ndirectory /srv/ldap\n")
        host.sh("slapadd -f /etc/slapd.conf", _ENTRIES.encode())
        host.sh("slapd -f /etc/slapd.conf -h ldap://127.0.0.1 >/dev/null 2>&1")
    if client:
        host.sh(f"{command} </dev/null >/dev/null 2>&1")
        wait_until(lambda: host.exists(socket), "the directory's client listens")
    if server and client:
        wait_until(lambda: host.sh("getent passwd ada || true"), "the directory answers")

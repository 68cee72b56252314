"""Changes where a test's host looks for keys, and tries logins with OpenSSH's own client."""

import subprocess

from tests.hosts import PORT, wait_until


def configure_sshd(host, lines):
    """With no lines, sshd reads the files in homes, as it does when it is installed."""
    host.write("/etc/ssh/sshd_config", f"Port {PORT}\nPasswordAuthentication no\nUsePAM no\n{lines}\n")
    host.sh("pid=$(cat /run/sshd.pid); rm /run/sshd.pid; kill -HUP $pid")
    wait_until(lambda: host.sh("cat /run/sshd.pid 2>/dev/null || true"), "sshd listens again")


def logs_in(site, host, user, key):
    options = ["-F", "none", "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none"]
    options += ["-o", f"UserKnownHostsFile={site.root}/keys/known_hosts", "-i", key, "-p", str(PORT)]
    done = subprocess.run(
        [*site.network.enter, "ssh", *options, f"{user}@{host.address}", "id -un"], capture_output=True
    )
    return done.stdout.decode().strip() == user

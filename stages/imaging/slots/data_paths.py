"""Where on a root filesystem a new file is data, and where it is not.

`*` stands for a part of one name. A pattern covers all below it, and matches in any folder if it has no leading slash.
"""

QUEUE = "Slurm's queue"
NOTABLE = {
    "/var/lib/slurm/slurmctld": QUEUE,
    "/var/lib/mysql": "the accounting and other databases",
    "/var/lib/etcd": "etcd's data",
    "/etc/kubernetes/pki": "the Kubernetes CA",
    "/etc/letsencrypt": "certificates",
    "/etc/ssl/private": "private keys",
    "/etc/krb5kdc": "the Kerberos master key",
    "/var/lib/lifecycle/overwritten": "edits that were saved before they were overwritten",
    "/var/lib/docker/volumes": "Docker's volumes",
    "/var/lib/containers/storage/volumes": "Podman's volumes",
}
"""Well-known data, with its name in reports. It is searched for even inside a system folder."""

_IN_VAR_LIB = """
    alternatives apport apt authselect boltd calico chrony cloud cni command-not-found containerd containers dbus
    dhclient dhcp dhcpcd dkms dnf docker dpkg enroot fwupd git grub initramfs-tools kdump kubelet landscape lifecycle*
    lldpd logrotate man-db misc mlocate munge NetworkManager nfs ntp ntpsec nvidia* os-prober PackageKit pam plocate
    plymouth polkit* private/systemd python rasdaemon rhsm rpcbind rpm rsyslog selinux shells.state smartmontools
    snapd sss sudo swcatalog systemd tpm* tuned ubuntu-* ucf udisks2 unattended-upgrades update-* usbutils vim
    prometheus/node-exporter
"""
OF_THE_SYSTEM = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/lost+found", "/proc", "/run", "/sbin", "/sys", "/tmp"),
    *("/usr", "/.autorelabel", "/swapfile", "/swap.img", "/opt/cni", "/opt/containerd", "/snap"),
    *(f"/var/{name}" for name in (".updated", "cache", "crash", "db/sudo", "log", "tmp", "mail/root")),
    *(f"/var/backups/{name}.*" for name in ("alternatives", "apt", "dpkg")),
    *(f"/var/spool/{name}" for name in ("anacron", "exim4", "mail/root", "postfix", "rsyslog", "slurm/d", "slurmd")),
    *(f"/var/lib/{name}" for name in _IN_VAR_LIB.split()),
    "/var/lib/slurm*/slurmd",
)
"""Software, configuration, logs, caches, and the state that a node's own services create again."""

DISPOSABLE = (
    # What a login leaves in a home.
    *(".*_history", ".ansible", ".cache", ".kube/cache", ".lesshst", ".nv", ".sudo_as_admin_successful", ".viminfo"),
    *(".ssh/authorized_keys", ".ssh/known_hosts*", ".wget-hsts", ".Xauthority", ".lifecycle-revert"),
    # A worker has the CA's certificate, and gets it again when it joins.
    "/etc/kubernetes/pki/ca.crt",
    "/etc/ssl/private/ssl-cert-snakeoil.key",
    "/var/lib/docker/volumes/metadata.db",
)

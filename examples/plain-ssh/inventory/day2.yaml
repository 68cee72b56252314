# Each section applies to the nodes that its key selects. Per field, host beats range beats group beats all.
all:
  files:
    /etc/motd: {content: "Managed by lifecycle\n", mode: "0644"}
  packages:
    rsync: present

gpu:
  files:
    /etc/security/limits.d/90-memlock.conf:
      content: |
        * soft memlock unlimited
        * hard memlock unlimited
      mode: "0644"
  sysctl:
    vm.swappiness: 10

# Only the content changes here. The mode still comes from `all`.
gpu04:
  files:
    /etc/motd: {content: "Managed by lifecycle. Reserved for driver tests.\n"}

all:
  files:
    /etc/motd: {template: inventory/templates/motd.j2, mode: "0644"}

gpu:
  files:
    /etc/security/limits.d/90-rdma.conf:
      content: |
        * soft memlock unlimited
        * hard memlock unlimited
      mode: "0644"
    /etc/lldpd.d/description.conf:
      content: |
        configure system description "GPU node"
      restart: lldpd
  sysctl:
    net.ipv4.tcp_ecn: 1
  packages:
    numactl: present
  services:
    lldpd: running

"""The documentation of the action plug-in of the same name. Ansible looks for it here."""

DOCUMENTATION = """
module: resources
short_description: Keep files, packages, services and more as lifecycle's day2.yaml declares them
description:
  - Takes the entries of one section of C(day2.yaml). It reads them on the host, writes those that differ in the order
    of their kinds, and reads all of them back. It needs Python 3.6 or later there, and installs nothing.
  - It keeps no snapshot, and has no revert timer and no rollback. An entry that is left out later stays on the host.
  - Before it writes anything, it refuses a change that needs a reboot or a site, and a change to a group.
  - A kind from another installed package is an option too, by its name.
author: The lifecycle project
options:
  files:
    description:
      - Files and links, by path. C(source) is relative to the role, or else to the playbook.
      - In place of C(template), give C(content) the lookup C(ansible.builtin.template).
    type: dict
  packages:
    description: By name, V(present), V(absent) or an exact version. It uses apt or dnf.
    type: dict
  services:
    description: By systemd unit, V(running), V(stopped), or a mapping with C(state) and C(enabled).
    type: dict
  sysctl:
    description: Kernel parameters, by name. They are set now and at each boot.
    type: dict
  users:
    description: Local users, with their SSH keys.
    type: dict
  groups:
    description: Local groups. They are only checked, so change them with M(ansible.builtin.group) first.
    type: dict
  limits:
    description: Resource limits, for logins and services.
    type: dict
  mounts:
    description: Mounts, by folder.
    type: dict
  modules:
    description: Kernel modules and their options.
    type: dict
  kernel_args:
    description: Arguments of the kernel. They are only checked, since a change needs a reboot.
    type: dict
  gpus:
    description: The settings C(persistence) and C(power_limit). C(ecc) is only checked, and C(mig) needs a site.
    type: dict
  dcgm_exporter:
    description: NVIDIA's exporter, by the name of its unit.
    type: dict
  allow_irreversible:
    description: Make changes that no later task could undo, such as replacing a package that no repository offers.
    type: bool
    default: false
  skip_drain:
    description: Make changes that disturb running jobs, such as those of mounts. Drain the host yourself first.
    type: bool
    default: false
  skip_revert_timer:
    description:
      - Make changes that could lock you out, such as those of sshd, sudo, the network or the user that logs in.
      - If one does, nothing undoes it.
    type: bool
    default: false
attributes:
  check_mode:
    description: Only reads, and reports what would change or be refused.
    support: full
  diff_mode:
    description: Shows the change as C(lifecycle plan) does. A secret or private file's content is never shown.
    support: full
  async:
    description: Can run in the background.
    support: none
"""

EXAMPLES = """
- name: Keep the time
  become: true
  lifecycle.node.resources:
    packages:
      chrony: present
    files:
      /etc/chrony/chrony.conf: {source: files/chrony.conf, mode: "0644", restart: chrony}
      /etc/chrony/chrony.keys: {secret: "env:CHRONY_KEYS", restart: chrony}
    services:
      chrony: running
    sysctl:
      vm.swappiness: 10
"""

RETURN = """
changed_names:
  description: The resources that differed. After a failure, some of them may still differ.
  returned: always
  type: list
  elements: str
  sample: [files /etc/motd, sysctl vm.swappiness]
notes:
  description: What the kinds said while they wrote, such as where a copy of an overwritten file is.
  returned: always
  type: list
  elements: str
"""

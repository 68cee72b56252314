---
- name: Create and change groups
  ansible.builtin.group:
    name: "{{ item.name }}"
    gid: "{{ item.gid | default(omit) }}"
  loop: "{{ lifecycle_groups.present | default([]) }}"
  register: created

- name: Restore the members of removed groups
  ansible.builtin.command:
    argv: [gpasswd, --members, "{{ item.members | join(',') }}", "{{ item.name }}"]
    expand_argument_vars: false
  loop: "{{ created.results | select('changed') | map(attribute='item') | selectattr('members') }}"
  changed_when: true

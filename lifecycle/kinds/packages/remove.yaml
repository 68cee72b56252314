---
- name: List orphans before  # noqa: command-instead-of-module
  ansible.builtin.command: apt-get --simulate autoremove
  register: orphans_before
  changed_when: false
  check_mode: false
  when: lifecycle_packages.purge is defined

- name: Remove packages
  ansible.builtin.apt:
    name: "{{ lifecycle_packages.remove }}"
    state: absent
  when: lifecycle_packages.remove is defined

---
- name: Install packages
  ansible.builtin.apt:
    name: "{{ lifecycle_packages.install }}"
    state: present
    update_cache: true
    update_cache_retries: 1
    cache_valid_time: 3600
    install_recommends: false
    allow_downgrade: true
    fail_on_autoremove: true
  when: lifecycle_packages.install is defined

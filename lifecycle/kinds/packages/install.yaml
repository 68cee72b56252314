---
- name: Bring packages in
  when: lifecycle_packages.install is defined
  block:
    # One dead repository must not stop a rollback whose packages come from another.
    - name: Refresh package lists
      ansible.builtin.apt:
        update_cache: true
        update_cache_retries: 1
      changed_when: false
      failed_when: false
      when: not ansible_check_mode

    - name: Install packages
      ansible.builtin.apt:
        name: "{{ lifecycle_packages.install }}"
        state: present
        install_recommends: false
        allow_downgrade: true
        fail_on_autoremove: true

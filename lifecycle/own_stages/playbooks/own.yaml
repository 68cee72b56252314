---
- name: Run the site's playbook
  ansible.builtin.import_playbook: "{{ lookup('ansible.builtin.env', 'LIFECYCLE_PLAYBOOK') }}"

# Ansible's exit status does not show that a host was left out.
- name: End of lifecycle's run
  hosts: all
  gather_facts: false
  tasks:
    - name: Finished
      ansible.builtin.debug:
        msg: finished

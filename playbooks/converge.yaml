---
# Each node gets only the resources that differ on it, in the variables lifecycle_<kind>.
- name: Converge node resources
  hosts: all
  gather_facts: false
  tasks:
    - name: Run the phases of the kinds in use
      ansible.builtin.include_tasks: "{{ phase }}"
      loop: "{{ lifecycle_phases }}"
      loop_control:
        loop_var: phase

    - name: Finished
      ansible.builtin.debug:
        msg: finished

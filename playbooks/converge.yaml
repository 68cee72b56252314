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

# The proof of idempotency. Here it costs a tenth of what starting Ansible anew does.
- name: Second run
  hosts: lifecycle_twice
  gather_facts: false
  tasks:
    - name: Leave out the restarts, which are no longer owed
      ansible.builtin.set_fact:
        "{{ item.key }}": "{{ item.value }}"  # noqa: var-naming[no-jinja]
      loop: "{{ lifecycle_second_variables | dict2items }}"

    - name: Run the phases again
      ansible.builtin.include_tasks: "{{ phase }}"
      loop: "{{ lifecycle_second_phases }}"
      loop_control:
        loop_var: phase

- name: End
  hosts: all
  gather_facts: false
  tasks:
    - name: Finished
      ansible.builtin.debug:
        msg: finished

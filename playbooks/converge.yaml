---
# Each node gets only the resources that differ on it, in the variables lifecycle_<kind>.
- name: Converge node resources
  hosts: all
  gather_facts: false
  tasks:
    - name: Run the tasks of the kinds in use
      ansible.builtin.include_tasks: "{{ phase }}"
      loop: "{{ lifecycle_phases }}"
      loop_control:
        loop_var: phase

# The proof of idempotency. As a second play, it takes a tenth of the time of starting Ansible again.
- name: Second run
  hosts: lifecycle_twice
  gather_facts: false
  tasks:
    - name: Leave out the restarts that the first run made
      ansible.builtin.set_fact:
        "{{ item.key }}": "{{ item.value }}"  # noqa: var-naming[no-jinja]
      loop: "{{ lifecycle_second_variables | dict2items }}"

    - name: Run the tasks again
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

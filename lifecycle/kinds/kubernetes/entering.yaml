---
- name: Create or join the cluster
  ansible.builtin.command:
    argv: ["{{ ansible_python_interpreter }}", -I, -c, "{{ lifecycle_kubernetes.program }}"]
    stdin: "{{ {'check': ansible_check_mode, 'resources': lifecycle_kubernetes.resources.entering} | to_json }}"
    expand_argument_vars: false
  check_mode: false
  register: written
  changed_when: written.stdout is truthy
  when: lifecycle_kubernetes.resources.entering is defined

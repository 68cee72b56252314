---
- name: Check and load the configuration
  ansible.builtin.command:
    argv: ["{{ ansible_python_interpreter }}", -I, -c, "{{ lifecycle_configs.program }}"]
    stdin: "{{ lifecycle_configs.request | to_json }}"
    expand_argument_vars: false
  changed_when: lifecycle_configs.request.activations is truthy
  when: lifecycle_configs is truthy

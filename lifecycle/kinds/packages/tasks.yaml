---
- name: Change packages
  ansible.builtin.command:
    argv: ["{{ ansible_python_interpreter }}", -I, -c, "{{ lifecycle_packages.program }}"]
    stdin: "{{ lifecycle_packages.order | combine({'check': ansible_check_mode}) | to_json }}"
    expand_argument_vars: false
  check_mode: false
  register: written
  changed_when: written.stdout is truthy
  when: lifecycle_packages is truthy

---
- name: Set kernel parameters
  lifecycle_sysctl:
    parameters: "{{ lifecycle_sysctl }}"
  when: lifecycle_sysctl is truthy

---
- name: Save the current setup of kernel modules
  lifecycle_modules:
    reconfigured: "{{ lifecycle_modules.reconfigured }}"
    reboots: "{{ lifecycle_modules.reboots }}"
  register: modules_before
  when: lifecycle_modules is truthy

---
- name: Note how kernel modules are set up
  lifecycle_modules:
    reconfigured: "{{ lifecycle_modules.reconfigured }}"
    reboots: "{{ lifecycle_modules.reboots }}"
  register: modules_before
  when: lifecycle_modules is truthy

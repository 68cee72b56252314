---
- name: Load and unload kernel modules
  lifecycle_modules:
    begun: "{{ modules_before.begun }}"
    load: "{{ lifecycle_modules.load }}"
    unload: "{{ lifecycle_modules.unload }}"
  when: lifecycle_modules is truthy

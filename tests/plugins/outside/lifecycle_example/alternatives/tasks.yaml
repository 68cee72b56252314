---
- name: Set alternatives
  example_alternatives:
    alternatives: "{{ lifecycle_alternatives }}"
  when: lifecycle_alternatives is truthy

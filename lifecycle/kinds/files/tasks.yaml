---
- name: Write files
  lifecycle_files:
    files: "{{ lifecycle_files }}"
  when: lifecycle_files is truthy

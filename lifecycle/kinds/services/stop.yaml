---
- name: Stop services
  ansible.builtin.systemd_service:
    name: "{{ item.name }}"
    state: stopped
    enabled: "{{ omit if item.enabled is none else item.enabled }}"
  loop: "{{ lifecycle_services.stop | default([]) }}"
  register: stopped
  failed_when:
    - stopped is failed
    - "'Could not find the requested service' not in stopped.msg"
  # The module reports a change whenever it is asked to disable a unit that has no such setting.
  changed_when:
    - stopped is changed
    - stopped.status.ActiveState not in ['inactive', 'failed'] or stopped.status.UnitFileState in ['enabled', 'disabled']

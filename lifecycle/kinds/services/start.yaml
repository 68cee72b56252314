---
- name: Reload unit files  # noqa: command-instead-of-module
  ansible.builtin.command:
    cmd: systemctl daemon-reload
    removes: /run/systemd/system
  changed_when: true
  when: lifecycle_services.daemon_reload is defined

- name: Find out which triggered services are running  # noqa: command-instead-of-module
  ansible.builtin.command:
    argv: [systemctl, show, "--property=LoadState,ActiveState", --, "{{ item.name }}"]
  loop: "{{ lifecycle_services.triggered | default([]) }}"
  register: shown
  changed_when: false
  failed_when: "'LoadState=not-found' in shown.stdout_lines"

# A unit that has failed too often in a row refuses to start, even with its good config back.
- name: Reset failed services  # noqa: command-instead-of-module
  ansible.builtin.command:
    argv: "{{ ['systemctl', 'reset-failed', '--'] + units | map(attribute='name') | list }}"
  vars:
    units: "{{ lifecycle_services.start | default([]) + lifecycle_services.triggered | default([]) }}"
  changed_when: false
  failed_when: false
  when: units is truthy

- name: Restart or reload services
  ansible.builtin.systemd_service:
    name: "{{ item.name }}"
    state: "{{ item.state }}"
  loop: >-
    {{ shown.results | rejectattr('stdout', 'search', 'ActiveState=(inactive|failed)') | map(attribute='item') }}
  register: restarted

- name: Start services
  ansible.builtin.systemd_service:
    name: "{{ item.name }}"
    state: started
    enabled: "{{ omit if item.enabled is none else item.enabled }}"
  loop: "{{ lifecycle_services.start | default([]) }}"
  register: started

# systemd calls a simple service started as soon as it is forked, before it has read its config.
- name: Check that services stay up
  vars:
    touched: "{{ (restarted.results + started.results) | select('changed') | map(attribute='item.name') | unique }}"
  when: touched is truthy and not ansible_check_mode
  block:
    - name: Wait 2 s to see that the services stay up
      ansible.builtin.wait_for:
        timeout: 2

    - name: Check that the service is still up  # noqa: command-instead-of-module
      ansible.builtin.command:
        argv: [systemctl, show, "--property=ActiveState,NRestarts,Result", --, "{{ item }}"]
      loop: "{{ touched }}"
      register: settled
      changed_when: false
      failed_when: "'ActiveState=active' not in settled.stdout_lines or settled.stdout is search('NRestarts=[1-9]')"

---
- name: Move nodes between image slots
  hosts: all
  gather_facts: false
  tasks:
    - name: Write the image
      lifecycle_slot:
        action: write
        image: "{{ lifecycle_image }}"
      # A rate-limited transfer can take hours. The module ends one that stalls.
      timeout: 86400
      when: lifecycle_action == 'write'

    - name: Update the boot entries
      lifecycle_slot:
        action: "{{ lifecycle_action }}"
        image: "{{ lifecycle_image }}"
      when: lifecycle_action != 'write'
      register: entries

    # Through a timer, so that this task can report before the node goes down.
    - name: Reboot  # noqa: no-handler
      ansible.builtin.command: >-
        systemd-run --unit=lifecycle-reboot --on-active=2 --timer-property=AccuracySec=100ms systemctl reboot
      changed_when: true
      when: entries is changed and lifecycle_action in ['try_new', 'try_earlier']

    - name: Finished
      ansible.builtin.debug:
        msg: finished

waves: [1, 25%, 100%]
approve_after: [1]
gates:
  - name: scratch
    run: test -w /scratch
    timeout: 30s
windows:
  - days: [mon-thu]
    start: "08:00"
    end: "16:00"
    zone: Europe/Berlin

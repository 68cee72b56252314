# For `lifecycle serve` and `lifecycle drift`.
schedule:
  all: "*/10 * * * *"
  outliers: "@daily"

ignore:
  - path: /etc/motd
    field: mode
    reason: a login hook resets it
    until: 2030-01-31

notify:
  ops: {apprise: "env:NOTIFY_URL"}

repair:
  kinds: [sysctl]
  max_targets: 25%

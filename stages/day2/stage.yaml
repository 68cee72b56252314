summary: Files, kernel parameters, packages and services on nodes
owner: ansible-runner
source: day2.yaml
scope: node
needs: [bootstrap]
way_back: each resource as it was

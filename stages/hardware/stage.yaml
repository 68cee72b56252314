summary: Each server against its profile
owner: redfish
source: hardware.yaml
scope: node
way_back: none needed, as it only reads

"""The kinds of resource on a node. Each has its model, probe fragment and Ansible tasks in one folder."""

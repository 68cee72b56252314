"""The supervisor and the simulators, which run inside the lab's namespaces.

They run on the root filesystem's own Python, from a copy of `lifecycle.lab` and `lifecycle.host`. So they may import
only the standard library, the lab's `spec`, `layout` and `cgroup`, and the host's `files` and `locking`. That is why
they run programs and wait by themselves, without the shared modules for that.
"""

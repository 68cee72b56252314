"""The cached Debian root filesystem, and the node image and apt repository made from it."""

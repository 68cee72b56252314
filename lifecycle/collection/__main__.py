"""Prints the collection's folder, for `ansible-galaxy collection install`."""

from lifecycle.paths import COLLECTIONS

if __name__ == "__main__":
    print(COLLECTIONS / "ansible_collections" / "lifecycle" / "node")

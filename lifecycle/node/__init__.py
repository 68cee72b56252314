"""All code that runs on a device. It needs only the standard library of Python 3.6, and imports nothing else of ours.

A device imports these modules from memory, as they are written here. The `__init__.py` files are not sent, so they hold
no code. Importing `typing`, `re` or `subprocess` takes as long as starting Python, so the modules that every scan and
every change load quote their annotations, and import those where they use them.
"""

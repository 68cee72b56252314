"""Plans, applies and rolls back stages, without knowing any by name.

A command opens a `Workspace` (workspace.py). scan/ compares the targets with the site's files, plan/ turns the
differences into waves, and run/ carries those out or rolls them back, with gates/ and drain/. records/ has what is
stored between commands, and zones/ passes work to remote workers.
"""

"""Finds the git commit that a site's files come from."""

import os
from pathlib import Path

from lifecycle.host.programs import ProgramError, run_program
from lifecycle.paths import LOCAL_DIR
from lifecycle.state.rows import RunOrigin

_TIMEOUT_SECONDS = 30
# In a git hook, these point at the hook's repository.
_IGNORED_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def origin_of(root: Path) -> RunOrigin:
    """Returns the site's commit and whether the work tree is clean. Both are None if git does not track the site."""
    try:
        commit = _git(root, "rev-parse", "--verify", "HEAD")
        # A repository further up, such as one of dotfiles, says nothing about a site that it does not contain.
        if not _git(root, "ls-tree", "--name-only", "HEAD"):
            return RunOrigin()
        paths = (":/", f":(top,exclude,glob)**/{LOCAL_DIR}/**")
        changes = _git(root, "status", "--porcelain", "--untracked-files=all", "--", *paths)
    except ProgramError:
        return RunOrigin()
    return RunOrigin(commit, not changes)


def _git(root: Path, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    argv = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    return run_program(argv, cwd=root, env=env, timeout=_TIMEOUT_SECONDS).stdout_text.strip()

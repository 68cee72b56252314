"""Applies a site's changes to one node, checks the node, and rolls back if it is not healthy.

Usage: python apply_to_one_node.py SITE NODE
"""

import sys

from lifecycle import api


def show_progress(event: api.Event) -> None:
    if event.state in ("done", "failed"):
        print(f"{event.stage} {event.activity}: {event.state}", file=sys.stderr)


def apply_to(site: api.Site, node: str) -> bool:
    """Returns whether the node ends up as declared."""
    plan = site.plan(limit=node)
    print(plan.text())
    if not plan.has_changes:
        return not plan.left_out

    # The plan is refused if the node or the site's files have changed since it was made.
    result = site.apply(plan, message=f"Try the change on {node}")
    print(result.text())
    if result.status is not api.RunStatus.APPLIED:
        return False
    if site.verify(limit=node).passed:
        return True

    if result.run:
        print(site.rollback(result.run).text())
    return False


def main(folder: str, node: str) -> int:
    try:
        with api.open_site(folder, on_event=show_progress) as site:
            return 0 if apply_to(site, node) else 2
    except api.NeedsAPersonError as error:
        print(f"Something may have been changed: {error}", file=sys.stderr)
        return 5
    except api.LifecycleError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

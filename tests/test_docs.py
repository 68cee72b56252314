"""The manual's links, and the paths that it names."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")])


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub makes them: a repeated heading gets a number."""
    seen, found = Counter(), set()
    for heading in re.findall(r"(?m)^#+ (.+)", prose(page)):
        slug = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def links(page):
    found = re.findall(r'\]\(([^)\s]+)\)|src="([^"]+)"', re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in map("".join, found) if "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / link.partition("#")[0]).resolve() for link in links(index)}
    assert [page for page in (ROOT / "docs").rglob("*.md") if page not in listed and page != index] == []


def test_the_files_and_functions_that_the_development_page_names_exist():
    named = re.findall(r"([\w/]+/\w+\.py)(?:: (\w+))?", (ROOT / "docs/development.md").read_text())
    assert any(function for _, function in named)
    missing = []
    for name, function in named:
        file = next((path for path in (ROOT / name, ROOT / "lifecycle" / name) if path.exists()), None)
        if not file or (function and f"def {function}(" not in file.read_text()):
            missing.append((name, function))
    assert missing == []

"""What a template may cost, and what it may say."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lifecycle.kinds.files.templates import _LIMITS
from tests.site.offline import OfflineSite

SECRET = "Tr0ub4dor-x7Kq9:Zp2wY"


@pytest.fixture
def folder(tmp_path):
    return OfflineSite(tmp_path, TOKEN=SECRET).small()


def declare(folder, templates, variables="{}", more=""):
    for number, text in enumerate(templates):
        (folder.root / f"t{number}").write_text(text)
    files = "".join(f"    /f{number}: {{template: t{number}, {more}}}\n" for number in range(len(templates)))
    return folder.write(day2=f"all:\n  vars: {variables}\n  files:\n{files}")


def causes(folder, command="validate"):
    """One for each template, without the file's name."""
    return [
        error["cause"].partition(": ")[2] for error in folder.run(command, "--json", code=1, within=120).json["errors"]
    ]


def test_a_template_that_is_past_a_limit_is_refused_once_for_all_nodes(folder):
    greedy = [
        "{{ 'x' * 10**10 }}",
        "{{ node.name | center(10**10) }}",
        "{{ '%10000000000s' | format(node.name) }}",
        "{{ '{:>10000000000}'.format(node.name) }}",
        "{{ range(99999) | join('x' * 99999) }}",
    ]
    found = causes(declare(folder, [*greedy, "{{ node.name * 2000000 }}", "{{ 9 ** (9 ** 9) }}", "{{ node.name }}"]))
    assert found == [
        *(f"t{number}:1 needs over 512 MiB of memory" for number in range(5)),
        "t5 makes over 8 MiB of text for one node",
        "t6 takes over 5 s for one node",
    ]


def test_the_limits_hold_outside_the_main_thread_and_for_nodes_with_sections_of_their_own(folder, monkeypatch):
    monkeypatch.setitem(_LIMITS, "seconds", 0.5)
    declare(folder, ["{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"])
    with folder.path("day2.yaml").open("a") as day2:
        day2.write("gpu01: {vars: {a: b}}\n")
    with ThreadPoolExecutor(1) as thread:
        (error,) = thread.submit(folder.errors).result()
    assert "t0 takes over" in error


def test_text_that_adds_up_over_the_nodes_is_refused_unless_they_share_it(folder):
    folder.write(site="name: pod\nnodes: {'n[0001-4096]': {}}")
    found = causes(declare(folder, ["{{ 'x' * 4000000 }}", "{{ node.name * 800000 }}"]))
    assert found == ["t1 brings the text of all templates, for all nodes, to over 512 MiB"]


def test_an_error_holds_no_part_of_a_secret(folder):
    leaks = [
        "{{ vars[secrets.token[:9]] }}",
        "{{ vars[secrets.token | upper] }}",
        "{{ node | attr(secrets.token.split('-')[0]) }}",
        "{{ vars[secrets.token | reverse] }}",
        "{{ ('{' ~ secrets.token.split('-')[0] ~ '}').format() }}",
        "{{ [1] | map(secrets.token[1:]) | list }}",
        "{% if secrets.token.startswith('T') %}{{ vars[secrets.token[2:]] }}{% endif %}",
        "{{ secrets.token }}\n{{ vars.typo }}",
    ]
    found = causes(declare(folder, leaks, more="secrets: {token: 'env:TOKEN'}"), "plan")
    assert len(found) == len(leaks)
    pieces = {text[start : start + 4].lower() for text in (SECRET, SECRET[::-1]) for start in range(len(SECRET) - 3)}
    assert [piece for piece in pieces if piece in str(found).lower()] == []
    assert found[-2].startswith("t6:1: fails with the real values of its secrets")
    assert found[-1] == "t7:2: 'dict object' has no attribute 'typo'"


def test_no_value_never_becomes_text(folder):
    uses = {
        "server {{ vars.ntp }}": "vars.ntp",
        "{{ 'server ' ~ vars.ntp }}": "vars.ntp",
        "{{ 'server %s' | format(vars.ntp) }}": "vars.ntp",
        "{{ '{}'.format(vars.ntp) }}": "vars.ntp",
        "{{ vars.ntp | upper }}": "vars.ntp",
        "{{ vars.ntp | int }}": "vars.ntp",
        "{{ vars.pools | join(' ') }}": "vars.pools[1]",
        "{{ vars.pools }}": "vars.pools[1]",
        "{% for key, value in vars.dns.items() %}{{ value }}{% endfor %}": "vars.dns.search",
        "{{ node.rack }}": "site.nodes.gpu01.rack",
        "{{ 'server ' ~ vars.get('other') }}": "get()",
        "{{ none }}": "an expression",
    }
    found = causes(declare(folder, list(uses), "{ntp: , pools: [a, ~], dns: {search: null}}"))
    assert found == [f"t{number}:1: {name} has no value" for number, name in enumerate(uses.values())]


def test_no_value_can_be_tested_for_and_given_a_default(folder):
    tests = "{{ vars.ntp is none }} {{ vars.ntp == none }} {{ 'y' if vars.ntp else 'n' }} {{ node.rack or 'r0' }}"
    declare(folder, [tests + " {{ vars.ntp | default('pool') }} {{ vars | tojson }}"], "{ntp: }")
    assert folder.content("gpu01", "/f0") == 'True True n r0 pool {"ntp": null}'

"""What nodes have in common is rendered and built once, and each node still gets its own text."""

import base64
import pickle
from dataclasses import asdict, replace

import jinja2.defaults
import pytest

from lifecycle import api
from lifecycle.compile.catalog import stages_of
from lifecycle.engine.plan.fingerprint import Fingerprint
from lifecycle.engine.workspace import open_workspace
from lifecycle.kinds.files.template_child import _Environment, _for_templates, _Renderer
from lifecycle.kinds.files.templates import _LIMITS, Templates
from lifecycle.sdk.document import Resource
from lifecycle.sdk.events import Events
from lifecycle.site.diagnostics import SiteError
from tests.site.offline import OfflineSite

NODES = {
    f"n{number}": {
        "name": f"n{number}",
        "address": f"127.0.0.{number}",
        "rack": f"r{number // 3}",
        "groups": ["odd" if number % 2 else "even"],
    }
    for number in range(1, 7)
}
FACTS = {"name": "pod", "nodes": NODES, "groups": {"odd": ["n1", "n3", "n5"], "even": ["n2", "n4", "n6"]}}
LOOP = "{% for n in site.nodes.values() %}{{ n.address }} {{ n.name }} BODY\n{% endfor %}"
TEMPLATES = [
    "{{ node.name }}\n" + LOOP.replace("BODY", "long " * 300) + "{{ node.address }}" + LOOP,
    *(
        LOOP.replace("BODY", f"{{{{ {expression} }}}}")
        for expression in (
            "node.rack",
            "node['rack']",
            "node[vars.field]",
            "node.get('rack')",
            "node.items() | list",
            "node.groups",
            "node | tojson",
            "'{0[name]}'.format(node)",
            "n == node",
            "vars.own",
            "vars.get('own')",
            "'yes' if vars.flag else 'no'",
            "vars | tojson",
            "vars.only_some | default('none')",
            "caller is defined and varargs is defined",
        )
    ),
    "{% set me = node.name %}" + LOOP.replace("BODY", "{{ me }}"),
    "{% set me = site.nodes[node.name] %}" + LOOP.replace("BODY", "{{ me.rack }} {{ me == n }}"),
    "{% set me = [{'a': node.rack}] %}" + LOOP.replace("BODY", "{{ me }}"),
    "{% set me = 1 if node.rack == 'r0' else true if node.rack == 'r1' else 1.0 %}" + LOOP.replace("BODY", "{{ me }}"),
    *(
        "{% set me = node.name %}" + LOOP.replace("BODY", body)
        for body in (
            "{% set z | replace('n', me) %}{{ n.name }}{% endset %}{{ z }}",
            "{% set me | replace('n', me) %}{{ n.name }}{% endset %}{{ me }}",
            "{% filter replace('n', me) %}{{ n.name }}{% endfilter %}",
            "{% set z %}{{ me }}{% endset %}{% set me = 1 %}{{ z }}",
            "{% for m in [1] %}{{ me }}{% endfor %}{% set me = 1 %}",
            "{% with %}{{ me }}{% endwith %}{% set me = 1 %}",
            "{% with me = me %}{{ me }}{% endwith %}",
            "{% macro f(a=me) %}{{ a }}{% endmacro %}{{ f() }}{% set me = 1 %}",
            "{% if loop.first %}{% set me = 1 %}{% else %}{{ me }}{% endif %}",
            "{% for me in [] %}{% else %}{{ me }}{% endfor %}",
        )
    ),
    "{% for node in [1] %}{% block b %}{{ node.name }}{% endblock %}{% endfor %}",
    "{% set range = node.name %}" + LOOP.replace("BODY", "{{ range }}"),
    "{% if node.rack == 'r1' %}{% set me = 'x' %}{% endif %}" + LOOP.replace("BODY", "{{ me is defined }}"),
    "{% macro me() %}{{ node.name }}{% endmacro %}" + LOOP.replace("BODY", "{{ me() }}"),
    "{% block me %}{{ node.name }}{% endblock %}" + LOOP.replace("BODY", "{{ self.me() }}"),
    "{% set c = namespace(a=0) %}" + LOOP.replace("BODY", "{% set c.a = 1 %}") + "{{ c.a }} {{ node.name }}",
    "{% set c = cycler(1, 2, 3, 4) %}" + LOOP.replace("BODY", "{{ c.next() }}") + "{{ c.current }} {{ node.name }}",
    "{% set c = site.nodes | select %}{% for n in c %}{{ n }}{% endfor %}{{ c | list }} {{ node.name }}",
    "{% for node in site.nodes.values() %}{{ node.name }}{% endfor %} {{ node.name }}",
    "{% for node in site.groups[node.groups[0]] %}{{ node }}{% endfor %}",
    "{% for n in site.nodes if n != node.name %}{{ n }}{% endfor %}",
    "{% for n in [] %}{% else %}{{ node.rack }}{% endfor %}",
    "{% for n in [[1, [2]], 3] recursive %}{{ loop(n) if n is iterable else node.rack }}{% endfor %}",
    f"{{% if node.rack == 'r0' %}}a{LOOP}{{% elif node.rack == 'r1' %}}b{LOOP}{{% else %}}c{LOOP}{{% endif %}}",
    "{{ node.name }} {{ site.nodes.values() | selectattr('rack', '==', node.rack) | join(',', 'name') }} end",
]


def variables_of(node):
    number = int(node[1])
    own = {"field": "name", "own": f"v{number % 4}", "flag": "off" if number < 3 else "on"}
    return own | ({"only_some": "here"} if number == 5 else {})


def content(resource):
    return base64.b64decode(resource.payload["content"]).decode()


@pytest.fixture
def folder(tmp_path):
    nodes = {name: {key: node[key] for key in ("address", "rack", "groups")} for name, node in NODES.items()}
    return OfflineSite(tmp_path).write(site=f"name: pod\nssh: {{port: 1}}\nnodes: {nodes}")


def declare(folder, *templates):
    for number, text in enumerate(templates):
        (folder.root / f"t{number}").write_text(text)
    files = "".join(f"    /f{number}: {{template: t{number}}}\n" for number in range(len(templates)))
    sections = "".join(f"{node}: {{vars: {variables_of(node)}}}\n" for node in NODES)
    return folder.write(day2=f"all:\n  files:\n    /plain: {{content: x}}\n{files}{sections}")


@pytest.fixture
def rendered(monkeypatch):
    """The nodes for which a template has been rendered."""
    nodes, send = [], Templates._send

    def record(templates, name, request):
        nodes.extend(request.get("nodes", ()))
        send(templates, name, request)

    monkeypatch.setattr(Templates, "_send", record)
    return nodes


def test_each_node_gets_the_text_that_jinja_alone_gives_it(folder):
    documents = declare(folder, *TEMPLATES).desired()["day2"]
    site = _for_templates(FACTS, "site")
    for number, text in enumerate(TEMPLATES):
        template = _Environment("\n").from_string(text)
        for name, node in site["nodes"].items():
            expected = template.render(
                site=site, node=node, vars=_for_templates(variables_of(name), "", has_flags=True)
            )
            assert content(documents[name]["files", f"/f{number}"]) == expected, text


def test_the_filter_of_a_set_block_may_be_alone_in_naming_a_variable(folder):
    block = "{% set z | replace('x', node.name) | replace('y', vars.own) %}x y{% endset %}{{ z }}"
    documents = declare(folder, block, "{% for n in [1] %}" + block + "{% endfor %}").desired()["day2"]
    for name in NODES:
        texts = [content(documents[name]["files", path]) for path in ("/f0", "/f1")]
        assert texts == [f"{name} {variables_of(name)['own']}"] * 2


@pytest.mark.parametrize(("text", "variants"), [(LOOP, 1), ("{{ node.rack }}", 3), ("{{ vars.own }}", 4)])
def test_nodes_that_a_template_cannot_tell_apart_share_one_rendering(folder, rendered, text, variants):
    documents = declare(folder, text).desired()["day2"].values()
    assert len(rendered) == len({id(document["files", "/f0"]) for document in documents}) == variants
    assert len({id(document["files", "/plain"]) for document in documents}) == 1


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("{% for node in site.nodes.values() %}{{ node.name | counted }}{% endfor %}", 1),
        ("{% set r = node.rack %}{% if r %}{% for n in site.nodes %}{{ r | counted }}{% endfor %}{% endif %}", 3),
        ("{% for n in site.nodes %}{{ node.groups | counted }}{% endfor %}", 2),
        ("{% for n in site.nodes %}{% set node = site.nodes[n] %}{{ node.name | counted }}{% endfor %}", 1),
        ("{{ site.nodes | map('counted') | join }}", 1),
    ],
)
def test_a_loop_runs_once_for_the_same_values(monkeypatch, text, runs):
    calls = []
    monkeypatch.setattr("signal.setitimer", lambda *_: None)
    monkeypatch.setitem(jinja2.defaults.DEFAULT_FILTERS, "counted", lambda value: calls.append(value) or "x" * 200)
    request = {"text": "{{ node.name }}" + text, "vars": {}, "secrets": {}, "nodes": list(NODES)}
    answers = list(_Renderer(FACTS, _LIMITS).answers(request))
    assert len(calls) == runs * len(NODES)
    assert answers == [["n1", "x" * 1200], *([node, 1] for node in list(NODES)[1:])]


def test_an_error_in_a_loop_has_its_line_and_text_that_cannot_be_stored_is_refused(folder):
    declare(
        folder,
        "a\n" + LOOP.replace("BODY", "\n{{ n.typo }}"),
        "{{ node.name }}{{ '%c' % 55296 }}",
        "{{ 'é' * 2**22 }}x",
    )
    folder.expect(
        ("day2.yaml:4", "t0:3: 'dict object' has no attribute 'typo'"),
        ("day2.yaml:5", "not valid Unicode"),
        ("day2.yaml:6", "makes over 8 MiB"),
    )


def test_a_limit_renders_only_for_its_nodes_unless_the_plan_is_kept(folder, rendered):
    declare(folder, "{{ node.name }}")
    with api.open_site(folder.root) as site:
        site.plan(limit="n2", only_to_read=True)
        site.drift(limit="n3")
        assert rendered == ["n2", "n3"]
        site.plan(limit="n2")
        assert rendered[2:] == list(NODES)


def test_a_file_that_was_put_off_is_whole_when_it_is_read_or_its_error_is_raised(folder):
    def put_off():
        with open_workspace(folder.root, stages_of(folder.root), Events()) as workspace:
            workspace.compiled.compile_for({"n1"})
            return workspace.desired["day2"]["n4"]["files", "/f0"]

    whole = Resource(**asdict(declare(folder, "{{ node.name }}").desired()["day2"]["n4"]["files", "/f0"]))
    assert content(whole) == "n4"
    assert replace(whole, place=put_off().place) == put_off()
    assert content(pickle.loads(pickle.dumps(put_off()))) == content(replace(put_off(), triggers=())) == "n4"
    declare(folder, "{{ 1 // (node.name == 'n1') }}")
    file = put_off()
    with pytest.raises(SiteError, match=r"day2\.yaml:4: /f0: t0:1: .* by zero"):
        file.to_json()


def test_a_fingerprint_keeps_no_content_and_is_the_same_once_that_is_built(folder):
    declare(folder, "{{ node.name * 100000 }}")
    with open_workspace(folder.root, stages_of(folder.root), Events()) as workspace:
        fingerprint = Fingerprint.of(workspace, [])
        files = [document["files", "/f0"] for document in workspace.desired["day2"].values()]
        assert all(file.is_deferred for file in files)
        assert [content(file)[:4] for file in files] == [node * 2 for node in NODES]
        assert not any(file.is_deferred or replace(file).is_deferred for file in files)
        assert fingerprint.changed_sources(workspace) == []

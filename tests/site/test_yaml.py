"""Files as people type and save them."""

import os

import pytest

from lifecycle.site.yaml_source import MAX_FILE_BYTES

DAY2 = 'all:\n  files:\n    /etc/motd:\n      content: |\n        Grüße\n        all\n      mode: "0644"\n'


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(DAY2.encode("utf-8-sig"), id="bom"),
        pytest.param(DAY2.replace("\n", "\r\n").encode(), id="crlf"),
        pytest.param(DAY2.replace("\n", "\r").encode(), id="cr"),
        *(pytest.param(DAY2.encode(name), id=name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        pytest.param(f"%YAML 1.1\n---\n{DAY2}...\n".encode(), id="markers"),
        pytest.param(f"---\n# title\n---\n{DAY2}---\n".encode(), id="empty-documents"),
        pytest.param(DAY2.replace('"0644"', "0644\t# tab").encode(), id="unquoted"),
        pytest.param(DAY2.replace('"0644"', "!!str 644").encode(), id="plain-tag"),
    ],
)
def test_the_way_a_file_is_saved_makes_no_difference(site, saved):
    clean = site.write(day2=DAY2).desired()["day2"]["head"]["files", "/etc/motd"]
    site.path("day2.yaml").write_bytes(saved)
    assert site.desired()["day2"]["head"]["files", "/etc/motd"].fields == clean.fields
    assert site.content("head", "/etc/motd") == "Grüße\nall\n"


@pytest.mark.parametrize(
    "text", ["550.90", "0644", "no", "65000:10", "1e3", "2024-01-02", "0x1F", "1_000", "=", ".inf"]
)
def test_scalars_stay_as_typed(site, text):
    site.write(day2=f"all:\n  files:\n    /x:\n      content: {text}\n")
    assert site.content("head", "/x") == text


@pytest.mark.parametrize(("typed", "content"), [('""', ""), ('"null"', "null"), ('"{{ a }} $(b)"', "{{ a }} $(b)")])
def test_quoted_content_is_kept(site, typed, content):
    assert site.write(day2=f"all:\n  files:\n    /x: {{content: {typed}}}\n").content("head", "/x") == content


@pytest.mark.parametrize("nothing", ["null", "~", ""])
def test_content_with_no_value_is_not_guessed_at(site, nothing):
    site.write(day2=f"all:\n  files:\n    /x:\n      content: {nothing}\n").expect(("day2.yaml:4", "no value", '""'))


def test_models_convert_text(site):
    ssh = site.write(site="name: 007\nssh: {port: 0022, sudo: no, timeout: 2m}\nnodes: {no: }\n").load().ssh
    assert (ssh.port, ssh.sudo, ssh.timeout) == (22, False, 120)
    assert (site.load().name, list(site.load().nodes)) == ("007", ["no"])


def test_a_pasted_hardware_model_reads_as_it_looks(full_site):
    full_site.edit("hardware", "Lab G8", "Lab\xa0Ge\u0301")
    assert full_site.load().configs["hardware"].profiles["h100"].model == "Lab G\xe9"


def test_anchors_and_merge_keys(site):
    site.write(
        site="""
        name: pod
        nodes:
          a: &first {rack: r1, groups: [gpu]}
          b: &second {<<: *first, rack: r2}
          c: {<<: [*second, *first]}
        """
    )
    nodes = site.load().nodes.values()
    assert [(node.rack, node.groups) for node in nodes] == [("r1", ["gpu"]), ("r2", ["gpu"]), ("r2", ["gpu"])]


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "all:\n", "all:\n  files:\n"])
def test_an_empty_stage_file_is_in_use_and_declares_nothing(site, text):
    assert not any(site.write(day2=text).desired()["day2"].values())


def test_an_empty_site_file_says_what_it_needs(site):
    site.write(site="").expect(("site.yaml:1", "'name' is missing"), ("site.yaml:1", "'nodes' is missing"))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (b"all:\n\tfiles: {}\n", 2, "tab"),
        (b"all:\n  files: {}\n\tsysctl: {}\n", 3, "tab"),
        (b"all: {}\n---\ngpu: {}\n", 3, "second YAML document"),
        (b'all:\n  vars: {a: "x}\n  files: {}\n\n', 2, "never closed"),
        (b"all:\n  vars: {a: x\n  files: {}\n", 2, "not closed"),
        (b"all:\n  vars: {a: 10.0.0.[1-4]}\n", 2, "needs quotes"),
        (b"all:\n  vars: {\n    a: 10.0.0.[1-4],\n  }\n", 3, "needs quotes"),
        (b"{gpu[01-02]: {}}\n", 1, "needs quotes"),
        (b"all:\n  vars: {}\n  files\n  sysctl: {}\n", 3, "colon"),
        (b'all:\n  vars: {a: "C:\\dir"}\n', 2, "backslash"),
        (b"all:\n    vars: {}\n  files: {}\n", 3, "indentation"),
        (b"all:\n  vars: *nowhere\n", 2, "no anchor"),
        (b"all: &a {}\ngpu: &a {}\n", 2, "anchor is repeated"),
        (b"all: &a\n  vars: {a: *a}\n", 2, "its own anchor"),
        (b"all:\n  <<: text\n", 2, "only a mapping"),
        (b"all:\n  vars: {a: \x1b}\n", 2, "control character"),
        (b"all:\n  # Gr\xfc\xdfe\n", 2, "UTF-8"),
        (b"all:\n  files:\n    /x:\n      content: {{ name }}\n", 4, "Quote"),
        (b"all:\n  files:\n    /x: {content: !!binary aGk=}\n", 3, "tags"),
        (b"all:\n  files:\n    /x: {content: !vault abc}\n", 3, "tags"),
        (b"all:\n  vars: {a: !!python/name:os.getcwd ''}\n", 2, "tags"),
        (b"all: !!python/object/apply:os.getcwd []\n", 1, "tags"),
        (b"```yaml\nall:\n```\n", 1, "code fence"),
        ("all:\n  vars:\xa0{}\n  files: {}\n".encode(), 2, "no-break space"),
        ("all:\xa0x\n\n# note\ngpu: {}\n".encode(), 1, "no-break space"),
        (b"- all\n", 1, "must be a mapping"),
        (b"all:\n  vars: {a: 1}\n  vars: {b: 2}\n", 3, "repeated (first on line 2)"),
        (b"all:\n  services:\n    chrony: running\n    chrony.service: stopped\n", 4, "'chrony' on line 3"),
    ],
)
def test_a_mistake_gives_one_error_at_its_line(site, text, line, cause):
    site.path("day2.yaml").write_bytes(text)
    site.expect((f"day2.yaml:{line}", cause))


def laughs(first, link, levels=40):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('#', f'*a{n}')}\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param(lambda: "#" * (MAX_FILE_BYTES + 1), "larger than 16 MiB", id="size"),
        pytest.param(lambda: "[" * 200_000, "levels deep", id="brackets"),
        pytest.param(lambda: "- " * 200_000, "levels deep", id="blocks"),
        pytest.param(lambda: laughs("[x]", "[#]", 2000), "levels deep", id="alias-chain"),
        pytest.param(lambda: laughs("[x]", "[#, #, #, #]"), "expands", id="aliases"),
        pytest.param(lambda: laughs("{x: y}", "{<<: [#, #, #, #]}"), "expands", id="merges"),
        pytest.param(lambda: laughs("x" * 2**20, "[#, #, #, #]", 6), "expands", id="long-text"),
    ],
)
def test_input_past_a_limit_is_refused(site, text, cause):
    (error,) = site.write(day2=text()).errors()
    assert cause in error


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("make", "cause"),
    [(os.mkdir, "a directory"), (os.mkfifo, "not a regular file"), (lambda path: os.symlink("gone", path), "a link")],
)
@pytest.mark.parametrize("name", ["inventory/site.yaml", "inventory/day2.yaml", ".lifecycle/local.yaml", "motd"])
def test_something_else_in_a_files_place(site, name, make, cause):
    site.write(day2="all:\n  files:\n    /etc/motd: {source: motd}\n")
    (site.root / ".lifecycle").mkdir()
    (site.root / "motd").write_text("hello")
    (site.root / name).unlink(missing_ok=True)
    make(site.root / name)
    (error,) = site.errors()
    assert name.removeprefix("inventory/") in error
    assert cause in error

"""A secret that is typed into a site's file is refused, and not repeated."""

import pytest

BMC = "nodes:\n  a:\n    bmc: {url: 'https://192.0.2.1', user: admin, %s}"


@pytest.mark.parametrize(
    "text",
    [
        BMC % "password: hunter2",
        BMC % "password: [hunter2]",
        BMC % "password: {hunter2}",
        BMC % "password: !hunter2 ",
        BMC % "password: *hunter2",
        BMC % "password: &hunter2 ",
        BMC % "password: @hunter2",
        BMC % 'password: "hunter2',
        BMC % "password: {{ hunter2 }}",
        BMC % "password: 'env:hunter2!'",
        BMC % "password:hunter2",
        BMC % "password=hunter2",
        BMC % "password hunter2",
        BMC % "password: abc,hunter2",
        BMC % "pasword: hunter2",
        BMC % "password: 'env:P', password: hunter2",
        "nodes: {a: {bmc: {url: 'https://admin:hunter2@bmc', user: admin, password: 'env:P'}}}",
        "nodes: {a: {bmc: 'admin:hunter2'}}",
        "nodes: {a: {address: 'root:hunter2@192.0.2.1'}}",
        "nodes: {a ansible_password=hunter2: }",
        "nodes: {a: }\nssh: {password: hunter2}",
        "nodes: {a: }\nssh: {user: 'root:hunter2'}",
        "nodes: {a: }\nssh: {jump: 'root:hunter2@bastion'}",
        "nodes: {a: }\nssh: {port: hunter2, timeout: hunter2, sudo: hunter2}",
        'nodes: {a: }\nssh: {key: "-----BEGIN PRIVATE KEY-----\\nhunter2\\n"}',
        "nodes: {a: }\nssh: {key: -----BEGIN PRIVATE KEY----- hunter2}",
        "nodes: {a: }\nstate: {url: 'postgresql://u:hunter2@db/x', key: hunter2}",
    ],
)
def test_in_the_site_file(site, text):
    errors = site.write(site=f"name: pod\n{text}\n").errors()
    assert errors
    assert "hunter2" not in "".join(errors)


@pytest.mark.parametrize(
    "entry",
    [
        "files: {/x: {secret: hunter2}}",
        "files: {/x: {template: t, secrets: {token: hunter2}}}",
        "files: {/x: {content: a, mode: hunter2}}",
        "files: {/x: {content: a, owner: 'root:hunter2'}}",
        "files: {/x: hunter2}",
        'sysctl: {a.b: "hunter2\\n"}',
        "packages: {vim: hunter2}",
    ],
)
def test_in_a_stage_file(site, entry):
    (error,) = site.write(day2=f"all:\n  {entry}\n").errors()
    assert "hunter2" not in error


def test_a_literal_password_is_told_how_to_become_a_reference(site):
    site.write(site=f"name: pod\n{BMC % 'password: hunter2'}\n").expect(("site.yaml:4", "reference", "env:NAME"))


def test_validation_follows_no_reference(site):
    site.write(
        day2="all:\n  files:\n    /a: {secret: 'env:NOT_SET_ANYWHERE'}\n    /b: {secret: 'file:gone'}\n"
    ).expect()

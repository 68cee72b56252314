import pytest

from lifecycle.compile.catalog import installed_stages, stages_of
from lifecycle.paths import PACKAGE_DIR
from tests.site.offline import OfflineSite

OWNS = "owns: {files: /etc/app.conf}"


@pytest.fixture
def site(tmp_path):
    (tmp_path / "stages").mkdir()
    (tmp_path / "app.yaml").write_text("[]")
    (tmp_path / "tasks.py").write_text("def configure(task): ...")
    return OfflineSite(tmp_path).small()


def declare(site, text, name="app.yaml"):
    (site.root / "stages" / name).parent.mkdir(exist_ok=True)
    (site.root / "stages" / name).write_text(text)
    return site


def resource(site):
    return site.desired()["app"]["gpu01"]["run", "app"]


def test_this_project_is_a_site_with_no_stage_of_its_own():
    assert stages_of(PACKAGE_DIR) is installed_stages()


def test_its_source_is_its_files_and_variables_as_they_were_typed(site):
    declare(site, f"playbook: app.yaml\n{OWNS}\nvars: {{a: 550.90, b: 0644, c: [false, 8]}}", "app/stage.yml")
    first = resource(site)
    assert first.payload["program"]["vars"] == {"a": "550.90", "b": "0644", "c": [False, 8]}
    (site.root / "notes.md").write_text("no part of it")
    assert resource(site).fields == first.fields
    (site.root / "roles/app").mkdir(parents=True)
    (site.root / "roles/app/main.yaml").write_text("[]")
    assert resource(site).fields != first.fields


@pytest.mark.parametrize("owned", ["/etc/app.conf", "/etc/app.*"])
def test_what_it_owns_no_other_stage_can(site, owned):
    declare(site, f"playbook: app.yaml\nowns: {{files: '{owned}'}}").write(day2="all: {files: {/etc/app.conf: absent}}")
    (error,) = site.errors()
    assert ("stages/app.yaml" in error, "day2.yaml" in error) == (True, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("playbook: app.yaml", "'owns' is missing"),
        ("playbook: app.yaml\nowns: {}", "owns nothing"),
        (OWNS, "exactly one of"),
        (f"playbook: none.yaml\n{OWNS}", "cannot read none.yaml"),
        (f"nornir: tasks.py:configur\n{OWNS}", "Did you mean 'configure'"),
        (f"pulumi: infra\n{OWNS}", "cannot read infra/Pulumi.yaml"),
        (f"playbook: app.yaml\nway_back: earlier\n{OWNS}", "cannot be used with `playbook`"),
        ("playbook: app.yaml\nway_back: restore\nowns: {other: DNS}", "can put back only"),
        (f"playbook: app.yaml\nneeds: day3\n{OWNS}", "Did you mean 'day2'"),
        (f"playbook: app.yaml\nswitches: gpu\n{OWNS}", "matches no switch"),
        (f"playbook: app.yaml\nsecrets: {{a: hunter2}}\n{OWNS}", "must be a reference"),
    ],
)
def test_a_wrong_manifest_is_one_error(site, text, message):
    (error,) = declare(site, text).errors()
    assert (error.startswith("stages/app.yaml:"), message in error) == (True, True), error


def test_a_built_in_stages_name_is_taken(site):
    declare(site, f"playbook: app.yaml\n{OWNS}", "day2.yaml").expect(("stages/day2.yaml:1", "is taken"))

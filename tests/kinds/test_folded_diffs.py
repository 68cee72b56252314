import pytest

pytestmark = pytest.mark.sshd


def test_a_templates_diffs_fold_except_for_a_hand_edit_and_unfold_on_request(network, site):
    hosts = {f"gpu0{number}": network.host() for number in (1, 2, 3)}
    site.manage(**hosts).write(day2="all: {files: {/srv/app: {template: app.j2}}}", rollout="waves: [100%]")
    site.put("app.j2", "{{ node.name }} old\n")
    applied = site.run("apply", "--yes", "--all-diffs", code=0).out
    assert all(f"+{name} old" in applied for name in hosts)

    site.put("app.j2", "{{ node.name }} new\n")
    hosts["gpu03"].write("/srv/app", "gpu03 mine\n")
    folded, edited = site.run("plan", code=2).out.split("day2  gpu03\n")
    assert "day2  gpu[01-02]\n" in folded
    assert "+<its name> new\n      folded: the same lines change on 2 targets" in folded
    assert "(no drain; changed by hand)" in edited
    assert "-gpu03 mine\n      +gpu03 new\n" in edited

    saved = site.root / "plan.md"
    printed = site.run("plan", "--all-diffs", "--out", str(saved), code=2).out
    for text in (printed, saved.read_text()):
        assert all(f"{name} new" in text for name in hosts)
        assert "folded" not in text

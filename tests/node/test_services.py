from lifecycle.node.services import write


def test_a_unit_that_anothers_restart_has_started_is_not_restarted_under_it(monkeypatch):
    running, done = {"slurmctld"}, []

    def show(name):
        return {"LoadState": "loaded", "ActiveState": "active" if name in running else "inactive"}

    def systemctl(action, name, check):
        done.append((action, name))
        running.add("slurmdbd")  # slurmctld wants it.
        return True

    for name, value in {"_show": show, "_systemctl": systemctl, "_SETTLE_SECONDS": 0}.items():
        monkeypatch.setattr(write, name, value)
    monkeypatch.setattr(write, "output_of", lambda *_, **__: "")
    triggered = [{"name": name, "action": "restart"} for name in ("slurmctld", "slurmdbd")]
    assert write.start_services({"daemon_reload": False, "triggered": triggered, "start": []}, False) == ["slurmctld"]
    assert done == [("restart", "slurmctld")]

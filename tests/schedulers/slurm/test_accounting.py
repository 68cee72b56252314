"""The accounting database is read with one query for each table."""

from lifecycle.node.slurm.scheduling import accounting

TABLES = {
    "qos": [{"Name": "vision", "Priority": "5", "GrpTRES": "cpu=8,gres/gpu=4", "Flags": "NoDecay,OverPartQOS"}],
    "association": [
        {"Account": "vision", "ParentName": "research", "QOS": "vision", "DefaultQOS": "vision", "Fairshare": "1"},
        {"Account": "vision", "User": "ann", "MaxJobs": "2"},
    ],
}


def test_the_fields_and_the_further_settings_come_from_the_same_rows(monkeypatch):
    queries = []

    def sacctmgr(*argv):
        table, columns = argv[4], argv[-1].removeprefix("format=").split(",")
        queries.append(table)
        assert len(columns) == len(set(columns))
        return "".join("|".join(row.get(column, "") for column in columns) + "\n" for row in TABLES[table])

    monkeypatch.setattr(accounting, "slurm_command", sacctmgr)
    monkeypatch.setattr(accounting, "scontrol", lambda *_: "QOS=vision(2)\n GrpTRES=cpu=8(0),gres/gpu=4(0)\n")
    reading = accounting.read_database("pod1", with_further=True)
    assert queries == ["qos", "association"]
    assert reading.pop("further") == {
        "qos": {"vision": {"GrpTRES": "cpu=8", "Flags": "NoDecay"}},
        "accounts": {"vision": {"Parent": "research"}},
        "members": {"vision/ann": {"MaxJobs": "2"}},
    }
    assert reading == {
        "qos": {"vision": {"gres/gpu": 4, "priority": 5, "deny_on_limit": False, "over_partition_qos": True}},
        "accounts": {"vision": {"qos": "vision", "default_qos": "vision"}},
        "members": {"vision/ann": {"qos": "inherited", "default_qos": "inherited"}},
        "below": {"research": ["vision"], "vision": ["vision/ann"]},
    }
    assert accounting.read_database("pod1", with_further=False) == reading

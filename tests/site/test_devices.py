"""Nodes and switches in site.yaml."""

import pytest


def bmc(url):
    return f'bmc: {{url: "{url}", user: admin, password: "env:P"}}'


def with_nodes(site, *entries):
    return site.write(site="name: pod\nnodes:\n" + "".join(f"  {entry}\n" for entry in entries))


def test_ranges_pair_up_in_order(site):
    with_nodes(site, f'r[1-2]n[08,10]: {{address: "2001:db8::[1-4]", {bmc("https://[2001:db8:1::[5-8]]:8443")}}}')
    assert [(name, node.address, node.bmc.endpoint) for name, node in site.load().nodes.items()] == [
        ("r1n08", "2001:db8::1", ("2001:db8:1::5", 8443)),
        ("r1n10", "2001:db8::2", ("2001:db8:1::6", 8443)),
        ("r2n08", "2001:db8::3", ("2001:db8:1::7", 8443)),
        ("r2n10", "2001:db8::4", ("2001:db8:1::8", 8443)),
    ]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (['n[1-4]: {address: "192.0.2.[1-3]"}'], "4 devices, but address for 3"),
        (["n[1-4]: {address: 192.0.2.1}"], "4 devices, but address for 1"),
        ([f"n[1-2]: {{{bmc('https://192.0.2.1')}}}"], "2 devices, but url for 1"),
        (['n[1-2]: {address: "192.0.2.[255-256]"}'], "'192.0.2.256' is not an address"),
        (['n[1-2]: {address: "192.0.2.[01-02]"}'], "without padding"),
        (['n: {address: "192.0.2.1:22"}'], "under `ssh`"),
        (['n: {address: ""}'], "not an address"),
        (['n: {address: "-oProxyCommand"}'], "not an address"),
        ([f"n: {{{bmc('https://192.0.2.1:99999')}}}"], "no valid host and port"),
        ([f"n: {{{bmc('https://2001:db8::1')}}}"], "https://[2001:db8::15]"),
        (["n[04-01]:"], "backwards"),
        (["n[01:04]:"], "ranges like gpu[01-04]"),
        (["n[1-4:"], "not a valid name"),
        (["n[1,1]:"], "n1 is already declared"),
        (["n[1-9999999999]:"], "limit"),
        (["a[1-10]:", "b[1-65530]:"], "at most 65,536"),
        (["n[0001-2000]:", "n[1001-3000]:"], "n[1001-2000] is already declared on line 3"),
        (
            ['a[1-3]: {address: "192.0.2.[1-3]"}', 'b[1-3]: {address: "192.0.2.[2-4]"}'],
            "b[1-2] has the address of a[2-3]",
        ),
        (['a: {address: "2001:db8::1"}', 'b: {address: "2001:DB8:0::1"}'], "b has the address of a"),
        (["a: {address: 192.0.2.1}", "b: {address: 192.0.2.1, ssh: {port: 22}}"], "b has the address of a"),
        ([f"a: {{{bmc('https://bmc')}}}", f"b: {{{bmc('https://BMC:443/')}}}"], "b has the BMC of a"),
        (["a: {groups: [b]}", "b:"], "also the name of a group"),
        (["all:"], "also the name of a group"),
        (["a: {groups: [all]}"], "every node"),
        (["a: {groups: [gpu, 'x y']}"], "groups > item 2"),
        (["a: 192.0.2.1"], "must be a mapping"),
        (["a: {ssh: {port: 70000}}"], "65535 or less"),
        ([], "no nodes"),
    ],
)
def test_a_bad_entry_gives_one_error(site, entries, cause):
    with_nodes(site, *entries).expect((f"site.yaml:{2 + len(entries)}", cause))


def test_nodes_may_share_an_address_on_other_ports_or_behind_other_jump_hosts(site):
    logins = ["port: 22", "port: 2222", "jump: 'ops@[2001:db8::1]:22,inner'"]
    with_nodes(site, *(f"n{n}: {{address: 192.0.2.1, ssh: {{{each}}}}}" for n, each in enumerate(logins))).expect()


def test_observe_only_names_stages(site):
    assert site.edit("site", "nodes:", "observe_only: day2\nnodes:").load().observe_only == {"day2"}
    site.edit("site", "day2", "\n  - fabric\n  - day-2").expect(("site.yaml:4", "Did you mean 'day2'?"))

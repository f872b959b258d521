"""Joining, votes and `doctor`, as people type them."""

import json
import re

import pytest

from tests.daemons import eventually
from tests.membership.helpers import elect

pytestmark = pytest.mark.usefixtures("quick_commands")


def joining(site, invite):
    return "--name", site.name, "--listen", f"127.0.0.1:{site.port}", "--join", invite


def problems(site, *options):
    done = site.attempt("doctor", "--json", *options)
    found = [f["text"] for f in json.loads(done.stdout)["findings"] if f["level"] == "problem"]
    assert (done.returncode != 0) == bool(found)
    return " ".join(found)


def test_bad_invites_lose_nothing(sites):
    (a,) = sites.add("a")
    invite, expired = a.run("invite").strip(), a.run("invite", "--expires", "0.001s").strip()
    b, c = sites.new("b"), sites.new("c")
    assert "mistyped" in problems(b, "--join", invite[:-9])
    assert "has expired" in b.fails("start", *joining(b, expired))
    assert "not admitted" in problems(b)
    b.launch(*joining(b, invite)).ready()
    assert "already been used" in c.fails("start", *joining(c, invite))
    assert "Only an authority" in b.fails("invite")
    a.stop()
    assert "unreachable: connection refused" in problems(c)
    assert b.restart(*joining(b, invite)).call("status")["members"] == ["a", "b"]


def test_four_authorities_govern_without_their_founder(sites):
    a, b, c = sites.add("a", "b", "c")
    (d,) = sites.add("d", options=["--no-listen"])
    assert "Passed: make b an authority" in a.run("authority", "add", "B")
    elect(sites, a, b, c, d)
    assert d.call("status")["faults_survived"] == 1
    a.kill()

    x = sites.new("St Mary")
    x.launch(*joining(x, d.invite()))
    eventually(lambda: "p2pnode member add 'St Mary'" in x.log.read_text())
    (shown,) = re.findall(r"fingerprint (\w+)", x.log.read_text())
    assert "member add" in x.fails("status")
    assert shown in b.run("votes")
    x.kill()
    assert "Did you mean 'St Mary'" in b.fails("member", "add", "St Marie")
    assert b.json("member", "add", "st mary")["state"] == "passed"
    assert c.call("vote", action="add-member", name="St Mary")["already"]
    assert x.launch().ready().call("status")["id"].startswith(shown)

    assert "1 of 3 votes" in b.run("member", "remove", "St Mary")
    assert b.json("member", "remove", "St Mary", "--retract")["state"] == "dropped"
    for action, name in [("remove-authority", "a"), ("remove-member", "St Mary")]:
        states = [voter.call("vote", action=action, name=name)["state"] for voter in (b, c, d)]
        assert states == ["open", "open", "passed"]
    assert d.call("status")["authorities"] == ["b", "c", "d"]
    assert "removed" in problems(x)
    assert problems(b) == ""
    for voter in (b, c, d):
        voter.call("vote", action="add-member", name="St Mary")
    eventually(lambda: x.call("status")["height"] >= d.call("status")["height"])
    c.kill()
    assert "Too few authorities are up: 2 of 3" in problems(b)


def test_an_open_network_has_one_invite_for_all_and_keeps_names(sites):
    (a,) = sites.add("a", options=["--open"])
    invite = a.invite()
    b, c, twin = sites.new("b"), sites.new("北京"), sites.new("B")
    for site in [site.launch(*joining(site, invite)) for site in (b, c)]:
        site.ready()
    a.call("vote", action="remove-member", name="b")
    assert "is taken" in twin.fails("start", *joining(twin, invite))
    assert "last authority" in a.fails("authority", "remove", "a")
    assert a.call("status")["members"] == ["a", "北京"]
    elsewhere = sites.new("elsewhere")
    c.stop()
    a.stop()
    elsewhere.launch("--listen", f"127.0.0.1:{a.port}").ready()
    assert "wrong network" in problems(c)


def test_a_node_too_old_for_the_voted_rules_says_to_upgrade(sites):
    a, b = sites.add("a", "b")
    assert "the next is 3" in a.fails("rules", "vote", "20")
    assert a.json("rules", "vote", "3")["state"] == "passed"
    assert "Upgrade p2pnode" in eventually(lambda: b.call("status")["warnings"])[0]
    assert "Upgrade p2pnode" in a.fails("member", "remove", "b")
    assert "Upgrade p2pnode" in a.fails("invite")
    b.stop()
    assert "Old version" in problems(b)


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_32_daemons_join_from_one_invite(sites):
    (a,) = sites.add("a", options=["--open"])
    invite, newcomers = a.invite(), [sites.new(f"n{number}") for number in range(32)]
    for site in [site.launch(*joining(site, invite)) for site in newcomers]:
        site.ready()
    sites.level()
    assert len(newcomers[-1].call("status")["members"]) == 33
    assert not any("Waiting for a turn" in site.log.read_text() for site in newcomers)

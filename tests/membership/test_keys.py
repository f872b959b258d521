"""The contracts for a new key, and the file that holds it."""

import pytest
from nacl.signing import SigningKey

from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.budgets import SetBudget, account_of
from p2pnode.chain.contracts.governance import CastVote
from p2pnode.chain.contracts.members import authorities_of, member_named
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.contracts.rotation import Rotate, rotation_to
from p2pnode.chain.errors import Rejected
from p2pnode.errors import UserError
from p2pnode.identity import derive, read_identity
from tests.chain.market import NETWORK, Market
from tests.membership.council import Council, key, node


def council(*arguments, **options):
    made = Council(*arguments, **options)
    for name in made.authorities[: len(made.authorities) * 2 // 3 + 1]:
        made.run(name, CastVote(Motion("rules", rules=2)))
    return made


def rotate(c, old, new):
    c.run(old, rotation_to(key(new), c.network, node(old)))


def test_rules_version_1_has_neither():
    c = Council("a", "b")
    with pytest.raises(Rejected, match="rules version 2"):
        rotate(c, "b", "b2")
    with pytest.raises(Rejected, match="rules version 2"):
        c.vote("a", "rekey-member", "b")


def test_a_rotation_moves_office_votes_and_spend_and_ends_the_old_key():
    c = council("abcd", "e")
    c.run("a", SetBudget("t", bytes(8), 9, 4))
    c.vote("a", "remove-member", "e")
    rotate(c, "a", "a2")
    assert node("a2") in authorities_of(c.state) and c.authorities == "abcd" and c.members == "abcde"
    assert c.tallies[0].voters == (node("a2"),) and account_of(c.state, node("a2"), "t").spent == 4
    with pytest.raises(Rejected, match="not a member"):
        c.vote("a", "remove-member", "e")
    with pytest.raises(Rejected, match="voted for that already"):
        c.vote(["a2"], "remove-member", "e")
    with pytest.raises(Rejected, match="already so"):
        c.vote("b", "add-member", "a")


def test_nobody_outruns_a_vote_by_changing_keys():
    c = council("abcd", "e")
    for voter, old, new in (("a", "e", "e2"), ("b", "e2", "e3")):
        c.vote(voter, "remove-member", "e")
        rotate(c, old, new)
    c.vote("c", "remove-member", "e")
    assert c.members == "abcd"


def test_a_key_must_be_new_and_must_agree():
    c = council("a", "bc")
    rotate(c, "c", "c2")
    for taken in ("a", "c"):
        with pytest.raises(Rejected, match="has been used"):
            rotate(c, "b", taken)
    for_another = rotation_to(key("x"), c.network, node("a"))
    with pytest.raises(Rejected, match="has not signed"):
        c.run("b", Rotate(node("x"), for_another.signature))


def test_an_open_job_holds_a_rotation_back():
    m = Market("abc")
    job, step = m.request("a"), rotation_to(key("new"), NETWORK, m.ids["b"])
    with pytest.raises(Rejected, match=job.hex()):
        m.send("b", step)
    m.send("a", jobs.Leave(job, "cancelled"))
    m.send("b", step)
    assert sorted(m.cohort(m.request("a"))) == list("abc")  # with its offer


def test_a_waiting_request_finds_a_named_partner_under_its_new_key():
    m = Market("abc", offering=False)
    m.offer("a")
    job = m.request("a", 2, 2, partners="b", others=False, wait=True)
    m.send("b", rotation_to(key("new"), NETWORK, m.ids["b"]))
    m.keys["b"] = key("new")
    m.offer("b")
    m.send("a", jobs.Rematch(job))
    assert m.job(job).partners == (node("new"),)


@pytest.mark.parametrize("is_open", [False, True])
def test_a_rekey_takes_two_thirds_and_its_claim_a_vote(is_open):
    c = council("abcd", "e", open=is_open)
    c.run("e", SetBudget("t", bytes(8), 9, 4))
    rotate(c, "e", "thief")
    c.vote("ab", "rekey-member", "e")
    with pytest.raises(Rejected, match="is taken"):
        c.admit("a", "e2", "e")
    c.vote("c", "rekey-member", "e")
    with pytest.raises(Rejected, match="awaits a new key"):
        c.vote("a", "add-member", "thief")
    c.admit("a", "e2", "e")
    assert member_named(c.state, "e") is None
    c.vote("b", "add-member", "e2")
    assert member_named(c.state, "e") == node("e2") and account_of(c.state, node("e2"), "t").spent == 4
    with pytest.raises(Rejected, match="is taken"):
        c.admit("a", "e3", "e")


def test_the_last_authority_keeps_its_key():
    with pytest.raises(Rejected, match="last authority"):
        council().vote("a", "rekey-member", "a")


def test_the_kept_file_of_a_rotated_key_opens_and_damage_to_it_is_found(tmp_path):
    text = (
        "p2pnode-identity-2 0202020202020202020202020202020202020202020202020202020202020202 "
        "05823b9e4293f08b4f624aa711da1f7e0fd8371c1d6b34fad0e85ae8acbc44e3 "
        "97700bd313aade475ae8af4514562266aa90fe3a1dbd2a36cc86edf74da51d69\n"
    )
    (path := tmp_path / "identity.key").write_text(text)
    assert read_identity(path) == (SigningKey(b"\x02" * 32), derive(b"\x01" * 32, "rows"))
    for at in range(19, len(text) - 1, 7):
        path.write_text(text[:at] + "01"[text[at] == "0"] + text[at + 1 :])
        with pytest.raises(UserError, match="damaged"):
            read_identity(path)

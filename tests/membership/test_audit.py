import io
from pathlib import Path
from typing import get_args

import pytest

from p2pnode.chain.audit import Unsigned, audit
from p2pnode.chain.contracts import dispatch
from p2pnode.chain.contracts.budgets import SetBudget
from p2pnode.chain.contracts.governance import CastVote
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.errors import Invalid
from p2pnode.chain.execution import RulesTooNew, build_block
from p2pnode.chain.export import Chain, read_export
from p2pnode.chain.history import history
from p2pnode.chain.transactions import make_transaction
from p2pnode.ledger.reading import exported_chain
from tests.membership.council import key, node
from tests.membership.story import (
    FIGURES,
    FLEET_MODEL,
    MODEL,
    PRIVATE_MODEL,
    STUDY_MODEL,
    fleet_story,
    private_story,
    started_job,
    whole_story,
)


def check(export, document=MODEL):
    return audit(read_export(io.BytesIO(export)), document)


@pytest.fixture(scope="module")
def export():
    story, job = started_job()
    story.sign(job, ["north", "south"])
    return story.export()


def test_the_history_tells_every_kind_of_transaction_and_what_came_of_it():
    entries = list(history(fleet_story().chain()))
    kinds = {body.__struct_config__.tag for body in get_args(dispatch.Body)}
    assert {entry.kind for entry in entries} == kinds | {"founding", "outcome"}
    texts = iter(entry.text for entry in entries)
    for expected in [
        "north founded a closed network",
        "north presented the newcomer zürich",
        "zürich is now a member",
        "south is elected an authority",
        "the authorities are now north, south",
        "logistic of disease on age",
        "waits for partners",
        "was matched",
        "without east",
        "started, with the consent of north, ",
        "is done",
        "is cancelled",
        "north proved that south signed twice for block 4",
        "the motion to move to rules version 2 has 1 of the 2 votes it needs",
        "east is no longer a member",
        "the network moves to rules version 2",
        "gave the table heart a privacy budget of ε = 4",
        "logistic of disease on age, private at ε = 1",
        "zürich asked as an analyst for",
        "south called for new consents",
        "north recorded the consent of 2 sites",
        "zürich changed its key",
        "voted to void the key of zürich",
        "zürich is now a member",
    ]:
        assert any(expected in text for text in texts), expected


def test_a_trusted_head_exposes_a_history_that_the_founder_signed_alone(export):
    true = whole_story()
    assert check(export).genesis == true.tip.network.hex()
    with pytest.raises(Unsigned, match="no block with the hash"):
        audit(read_export(io.BytesIO(export)), MODEL, true.tip.head.hex())
    earlier = true.tip.head.hex()
    true.admit("west")
    for head in (earlier, true.tip.head.hex()):
        assert audit(true.chain(), MODEL, head).jobs


def test_an_audit_names_the_last_cohort_and_the_genesis():
    story = whole_story()
    provenance = check(story.export())
    (job,) = provenance.jobs
    assert provenance.genesis == story.tip.network.hex()
    assert (job.asked.name, job.asked.height, job.asked.time) == ("north", 5, "2027-01-15T08:00:04Z")
    for acts, height in [(job.consented, 10), (job.signed, 12)]:
        assert {(act.name, act.height) for act in acts} == {(n, height) for n in ("north", "south", "zürich")}
    assert job.finalised_by == ["north", "south"]
    assert provenance.signed_twice == ["south"]


def test_any_changed_byte_of_the_export_fails(export):
    assert check(export).jobs
    for place in range(len(export)):
        changed = bytearray(export)
        changed[place] ^= 1 << place % 8
        with pytest.raises(Invalid):
            check(bytes(changed))


def test_any_changed_byte_of_the_model_fails(export):
    for place in range(len(MODEL)):
        with pytest.raises(Unsigned, match="has been changed"):
            check(export, MODEL[:place] + b"#" + MODEL[place + 1 :])


def test_a_shortened_or_lengthened_export_fails():
    story, job = started_job()
    story.sign(job, ["north", "south"])
    story.admit("east")
    whole = story.export()
    for damaged in (b"", whole[:20], whole[:-1], whole + b"\0", whole + bytes(4)):
        with pytest.raises(Invalid):
            check(damaged)
    with pytest.raises(Invalid, match="ends at block 5, but its preface promises 6"):
        check(whole[: -len(story.blocks[-1]) - 4])


def test_a_model_needs_every_signature():
    story, job = started_job()
    story.sign(job, ["north"])
    with pytest.raises(Unsigned, match="lacks the signature of south"):
        check(story.export())
    story.sign(job, ["south"], b"another")
    for document in (MODEL, b"another"):
        with pytest.raises(Unsigned, match="signed different models"):
            check(story.export(), document)


def test_every_job_that_gave_the_model_is_shown():
    story, first = started_job()
    story.sign(first, ["north", "south"])
    second = story.ask("again", 2)
    story.consent(second)
    story.sign(second, ["south", "north"])
    assert [job.job for job in check(story.export()).jobs] == [first.hex(), second.hex()]


def test_blocks_under_newer_rules_call_for_an_upgrade():
    story, job = started_job()
    story.sign(job, ["north", "south"])
    for version in (2, 3):
        story.block(("north", CastVote(Motion("rules", rules=version))))
    assert check(story.export()).jobs
    with pytest.raises(RulesTooNew, match="Upgrade"):
        audit(Chain(story.chain().preface, [*story.blocks, b"a block of the future"]), MODEL)


def test_the_kept_chain_of_rules_version_2_shows_what_was_spent():
    with exported_chain(Path(__file__).with_name("rules-2.export")) as kept:
        (job,) = audit(kept, PRIVATE_MODEL).jobs
    assert (job.privacy.epsilon, job.privacy.delta) == (1, 1e-6)
    assert [(each.name, each.spent, each.budget) for each in job.privacy.sites] == [
        ("north", 1, 4),
        ("south", 1.451, 4),
    ]
    assert check(private_story().export()).jobs[0].privacy is None


@pytest.mark.parametrize("file", [FIGURES, STUDY_MODEL])
def test_the_kept_chain_of_a_study_vouches_for_each_of_its_files(file):
    with exported_chain(Path(__file__).with_name("studies-2.export")) as kept:
        (job,) = audit(kept, file).jobs
    assert (job.asked.name, job.analyst, len(job.study)) == ("zürich", True, 64)
    assert sorted(act.name for act in job.signed) == ["north", "south"]


def test_the_kept_chain_of_a_fleet_shows_each_sites_consent_and_signature():
    with exported_chain(Path(__file__).with_name("fleets-2.export")) as kept:
        (job,) = audit(kept, FLEET_MODEL).jobs
    assert [sorted(act.name for act in acts) for acts in (job.consented, job.signed)] == [
        ["north", "south"]
    ] * 2


def test_the_block_in_which_a_vote_passes_keeps_the_old_rules():
    story, _ = started_job()
    steps = [CastVote(Motion("rules", rules=2)), SetBudget("heart", bytes(8), 1, 0)]
    signed = [
        make_transaction(key("north"), story.tip.network, step, story.tip.height, bytes([at] * 16))
        for at, step in enumerate(steps)
    ]
    assert build_block(story.state, story.tip, node("north"), 0, signed).transactions == (signed[0],)

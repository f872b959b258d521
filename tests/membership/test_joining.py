"""Joining, between nodes that share a process but talk over real sockets."""

import asyncio
import inspect
from contextlib import suppress

import pytest
from msgspec.structs import replace

from p2pnode.chain.contracts.governance import CastVote, RetractVote
from p2pnode.chain.contracts.members import MEMBERS, Genesis, authorities_of
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.store import Store
from p2pnode.errors import UserError
from p2pnode.ledger import admission, joining
from p2pnode.ledger.admission import Admissions
from p2pnode.ledger.invite import format_invite, parse_invite
from p2pnode.ledger.ledger import Ledger
from p2pnode.net.network import Network
from tests.membership.council import key, node
from tests.net.helpers import until


class Site:
    def __init__(self, folder, label):
        self.folder, self.label, self.key = folder / label, label, key(label)
        self.folder.mkdir(exist_ok=True)
        self.store = Store(self.folder / "chain.db")
        self.said, self.tasks = [], []
        self.network = self.admissions = None

    def connect(self, network):
        members = lambda: {member for member, _ in MEMBERS.items(self.store)}  # noqa: E731
        self.network = Network(self.key, network, self.folder / "peers.db", members)

    async def run(self, listen=True):
        self.connect(self.store.tip.network)
        self.ledger = Ledger(self.store, self.key, self.network)
        self.admissions = Admissions(self.ledger, self.network, self.key, self.folder / "invites.db")
        self.ledger.on_block(lambda _: self.network.members_changed())
        await self.network.start(("127.0.0.1", 0) if listen else None)
        self.tasks = [asyncio.create_task(part.run()) for part in (self.ledger, self.admissions)]
        return self

    async def stop(self):
        for task in self.tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        for part in filter(None, (self.network, self.admissions, self.store)):
            if inspect.isawaitable(closing := part.close()):
                await closing
        self.tasks, self.network, self.admissions = [], None, None


class World:
    def __init__(self, folder):
        self.folder, self.sites = folder, {}

    async def site(self, label):
        if label in self.sites:
            await self.sites[label].stop()
        self.sites[label] = Site(self.folder, label)
        return self.sites[label]

    async def found(self, open=False):
        site, genesis = await self.site("a"), Genesis(node("a"), "a", open, 1, bytes(32))
        if site.store.genesis is None:
            site.store.found(genesis)
        return await site.run()

    async def apply(self, label, word, name=None):
        site, invite = await self.site(label), parse_invite(word)
        site.connect(invite.network)
        await site.network.start(None)
        genesis = await joining.join(site.network, site.key, name or label, invite, site.said.append)
        if site.store.genesis is None:
            site.store.found(genesis)
        await site.network.close()
        return site

    async def join(self, label, word, name=None, listen=True):
        site = await self.apply(label, word, name)
        await site.run(listen)
        await site.ledger.until(lambda: MEMBERS.get(site.store, node(label)))
        return site

    async def council(self, labels, open=False, hidden=""):
        sites = [await self.found(open)]
        sites += [
            await self.join(x, sites[0].admissions.invite(), listen=x not in hidden) for x in labels[1:]
        ]
        for count, label in enumerate(labels[1:], 1):
            for voter in sites[: 2 * count // 3 + 1]:
                await voter.ledger.submit(CastVote(Motion("add-authority", node(label))))
            for site in sites:
                await site.ledger.until(lambda: node(label) in authorities_of(site.store))  # noqa: B023
        return sites

    async def hears(self, label, words):
        await until(lambda: label in self.sites and any(words in x for x in self.sites[label].said))


@pytest.fixture
async def world(tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "PAUSE", 0.05)
    world = World(tmp_path)
    yield world
    for site in world.sites.values():
        await site.stop()


async def test_an_invite_admits_one_node_and_a_refused_name_does_not_spend_it(world):
    word = (await world.found()).admissions.invite()
    with pytest.raises(UserError, match="the name 'A' is taken"):
        await world.join("b", word, name="A")
    await world.join("c", word)
    with pytest.raises(UserError, match="already been used"):
        await world.join("b", word)
    await world.join("c", word)
    with pytest.raises(UserError, match="already applied as 'c'"):
        await world.join("c", word, name="other")


async def test_of_two_that_race_for_an_invite_or_a_name_one_wins(world):
    founder = await world.found()
    word = founder.admissions.invite()
    outcomes = await asyncio.gather(world.join("b", word), world.join("c", word), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["Site", "UserError"]
    words = {label: founder.admissions.invite() for label in "de"}
    outcomes = await asyncio.gather(*(world.join(x, words[x], "same") for x in "de"), return_exceptions=True)
    (loser,) = [label for label, outcome in zip("de", outcomes, strict=True) if "is taken" in str(outcome)]
    await world.join("f", words[loser])


async def test_wrong_and_expired_invites_say_so(world, monkeypatch):
    founder = await world.found()
    good = parse_invite(founder.admissions.invite())
    monkeypatch.setattr(joining, "PATIENCE", 0)
    for word, message in [
        (founder.admissions.invite(lifetime=1e-6), "has expired"),
        (format_invite(replace(good, ticket=replace(good.ticket, secret=bytes(16)))), "does not know"),
        (format_invite(replace(good, ticket=None)), "network is closed"),
        (format_invite(replace(good, network=bytes(32))), "wrong network"),
    ]:
        with pytest.raises(UserError, match=message):
            await world.join("b", word)
    assert founder.store.height == 0
    member = await world.join("b", format_invite(good))
    with pytest.raises(UserError, match=r"Only an authority can invite.*: a\."):
        member.admissions.invite()


async def test_an_invite_outlives_its_inviter_being_away(world, monkeypatch):
    founder = await world.found()
    await world.join("b", founder.admissions.invite())
    await until(lambda: len(founder.network.entry_points()) == 2)
    word = founder.admissions.invite()
    await founder.stop()
    with monkeypatch.context() as patch, pytest.raises(UserError, match="made this invite is offline"):
        patch.setattr(joining, "PATIENCE", 0)
        await world.join("c", word)
    founder = await world.found()  # on another port
    await until(lambda: founder.network.connected(node("b")))
    await world.join("c", word)


async def test_a_newcomer_waits_for_votes_and_resumes_after_an_interruption(world):
    a, b, _ = await world.council("abc", hidden="b")
    word = b.admissions.invite()
    assert node("b") not in [entry.node for entry in parse_invite(word).entry_points]
    waiting = asyncio.create_task(world.join("x", word, "St Mary"))
    await world.hears("x", "p2pnode member add 'St Mary'")
    waiting.cancel()
    await a.ledger.until(lambda: a.store.height == b.store.height)
    await a.ledger.submit(CastVote(Motion("add-member", node("x"))))
    await world.join("x", word, "St Mary")


async def test_a_retracted_application_does_not_come_back_by_itself(world):
    a, _, _ = await world.council("abc")
    waiting = asyncio.create_task(world.join("x", a.admissions.invite()))
    await world.hears("x", "member add")
    await a.ledger.submit(RetractVote(Motion("add-member", node("x"))))
    with pytest.raises(UserError, match="lapsed or was retracted"):
        await waiting


async def test_an_open_network_takes_newcomers_while_its_founder_is_down(world):
    a, *_ = sites = await world.council("abcd", open=True)
    # The others learn each other's addresses through the founder.
    await until(lambda: all(len(site.network.entry_points()) == 4 for site in sites))
    word = a.admissions.invite()
    await a.stop()
    await asyncio.gather(world.join("x", word), world.join("y", word, listen=False))


async def test_an_open_network_takes_a_burst_and_then_slows_down(world, monkeypatch):
    monkeypatch.setattr(admission, "JOIN_BURST", 32)
    monkeypatch.setattr(admission, "JOIN_INTERVAL", 3600.0)
    founder = await world.found(open=True)
    word = founder.admissions.invite()
    await asyncio.gather(*(world.apply(f"n{number}", word) for number in range(32)))
    late = asyncio.create_task(world.join("late", word))
    await world.hears("late", "Waiting for a turn")
    late.cancel()
    assert len(list(MEMBERS.items(founder.store))) == 33

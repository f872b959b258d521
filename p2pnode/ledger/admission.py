"""A member's side of joining: making invites, judging or passing on petitions, and taking office."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from nacl.signing import SigningKey

from p2pnode.chain.contracts.governance import (
    AcceptOffice,
    Admit,
    Application,
    check_application,
    needs_no_invite,
    nomination_of,
)
from p2pnode.chain.contracts.members import CHARTER, MEMBERS, authorities_of, name_of
from p2pnode.chain.contracts.motions import application_of, undecided, votes_needed
from p2pnode.chain.contracts.names import name_key
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import is_signed
from p2pnode.errors import UserError
from p2pnode.ledger.invite import EntryPoint, Invite, Landmark, format_invite
from p2pnode.ledger.joining import (
    GENESIS_TOPIC,
    HOLD,
    MAX_ANSWER_BYTES,
    MAX_PETITION_BYTES,
    PETITION_TOPIC,
    Admitted,
    Answer,
    AwaitingVotes,
    Denied,
    NoJudge,
    Petition,
    Queued,
    Reply,
    Throttled,
)
from p2pnode.ledger.ledger import Ledger
from p2pnode.ledger.tickets import Tickets
from p2pnode.net import wire
from p2pnode.net.network import Network
from p2pnode.net.transport import Misbehaviour, Refused, Unreachable

log = logging.getLogger(__name__)

FORWARD_TOPIC = "join.forward"
INVITE_LIFETIME = 7 * 24 * 3600.0  # seconds
JOIN_BURST = 64  # newcomers that an authority of an open network admits at once
JOIN_INTERVAL = 10.0  # seconds for each one after those
MAX_PETITIONS = 128  # in hand at one time
MAX_FORWARDS = 2  # authorities tried for one petition
RETRY = 5.0  # seconds before offering a refused acceptance again


class Admissions:
    def __init__(self, ledger: Ledger, network: Network, key: SigningKey, path: Path) -> None:
        self._ledger = ledger
        self._network = network
        self._tickets = Tickets(path, network.me)
        self._presenting: dict[bytes, asyncio.Task[str | None]] = {}  # by applicant
        self._petitions = asyncio.Semaphore(MAX_PETITIONS)
        self._rested = 0.0  # when the whole burst of joins will be allowed again
        network.serve(GENESIS_TOPIC, self._genesis, limit=0, guests=True)
        network.serve(PETITION_TOPIC, self._from_newcomer, limit=MAX_PETITION_BYTES, guests=True)
        network.serve(FORWARD_TOPIC, self._from_member, limit=MAX_PETITION_BYTES)

    async def run(self) -> None:
        """Accept each election as an authority, once this node has the whole chain."""
        ledger, me = self._ledger, self._network.me
        try:
            while True:
                await ledger.until(lambda: nomination_of(ledger.state, me, ledger.height + 1) is not None)
                await ledger.caught_up()
                if nomination := nomination_of(ledger.state, me, ledger.height + 1):
                    try:
                        await ledger.submit(AcceptOffice(nomination.decision))
                        log.info("took office as an authority")
                    except Rejected as error:
                        log.warning("could not take office as an authority: %s", error)
                        await asyncio.sleep(RETRY)
        finally:
            for task in self._presenting.values():
                task.cancel()

    def invite(self, lifetime: float | None = None, uses: int | None = None) -> str:
        """With `uses` it has a ticket even on an open network, as the claim to a vacant name needs."""
        state, me = self._ledger.state, self._network.me
        charter = CHARTER.require(state)
        if self._ledger.halted:
            raise UserError(self._ledger.halted)
        ticketed = not charter.open or uses is not None
        if not ticketed and lifetime is not None:
            raise UserError("An open network's invite never expires. Leave out --expires.")
        if ticketed and me not in charter.authorities:
            names = ", ".join(name_of(state, authority) for authority in charter.authorities)
            raise UserError(f"Only an authority can invite. Run `p2pnode invite` on one of: {names}.")
        reachable = tuple(EntryPoint(*entry) for entry in self._network.entry_points())
        if not reachable:
            raise UserError(
                "No member is known to accept connections, so a newcomer would have nowhere to call. "
                "Start one with --listen HOST:PORT, and --advertise if it is behind a router or proxy."
            )
        ticket = self._tickets.issue(lifetime or INVITE_LIFETIME, uses or 1) if ticketed else None
        landmark = Landmark(self._ledger.height, self._ledger.head)
        return format_invite(Invite(self._ledger.network, landmark, reachable, ticket))

    def close(self) -> None:
        self._tickets.close()

    async def _genesis(self, peer: bytes, payload: bytes) -> bytes:
        return wire.encode(self._ledger.store.genesis)

    async def _from_newcomer(self, peer: bytes, payload: bytes) -> bytes:
        petition = wire.decode(payload, Petition)
        if petition.application.applicant != peer:
            raise Misbehaviour("a petition for another node")
        return await self._reply(petition, forward=True)

    async def _from_member(self, peer: bytes, payload: bytes) -> bytes:
        return await self._reply(wire.decode(payload, Petition), forward=False)

    async def _reply(self, petition: Petition, *, forward: bool) -> bytes:
        if self._petitions.locked():
            return wire.encode(Reply(Throttled()))
        async with self._petitions:
            try:
                return wire.encode(Reply(await self._answer(petition, forward)))
            except Rejected as reason:
                return wire.encode(Reply(Denied(str(reason))))

    async def _answer(self, petition: Petition, forward: bool) -> Answer:
        if self._ledger.halted:
            raise Refused(self._ledger.halted)  # another entry point may be up to date
        if standing := self._standing(petition.application):
            return standing
        state, proof = self._ledger.state, petition.proof
        judges = authorities_of(state)
        if not needs_no_invite(state, petition.application):
            if proof is None:
                barred = "that name is reserved" if CHARTER.require(state).open else "this network is closed"
                raise Rejected(f"{barred}; ask one of its authorities for an invite")
            if proof.inviter not in judges and not self._ledger.behind():
                raise Rejected("this invite's maker is no longer an authority; ask another for a new one")
            judges = (proof.inviter,)
        if self._network.me in judges:
            return await self._judge(petition)
        return await self._forward(petition, judges) if forward else NoJudge()

    def _standing(self, application: Application) -> Answer | None:
        """What the chain says of this applicant. Any member can tell, so the inviter may have gone."""
        state = self._ledger.state
        known = MEMBERS.get(state, application.applicant)
        tally = application_of(state, application.applicant, self._ledger.height + 1)
        name = known.name if known else tally.name if tally else None
        if name is None:
            return None
        if name_key(name) != name_key(application.name):
            raise Rejected(f"this node has already applied as '{name}'; give that as --name")
        if tally is None:
            return Admitted()
        missing = max(votes_needed(state, tally.motion) - len(tally.voters), 1)
        return AwaitingVotes(missing, tuple(undecided(state, tally)))

    async def _forward(self, petition: Petition, judges: tuple[bytes, ...]) -> Answer:
        nearest = sorted(judges, key=lambda judge: not self._network.connected(judge))
        for judge in nearest[:MAX_FORWARDS]:
            with suppress(Unreachable, Refused, Misbehaviour):
                reply = await self._network.request(
                    judge, FORWARD_TOPIC, wire.encode(petition), limit=MAX_ANSWER_BYTES, timeout=2 * HOLD
                )
                return wire.decode(reply, Reply).answer
        return NoJudge()

    async def _judge(self, petition: Petition) -> Answer:
        application, ledger = petition.application, self._ledger
        task = self._presenting.get(application.applicant)
        if task is None:
            ticket = None if needs_no_invite(ledger.state, application) else self._ticket_of(petition)
            check_application(ledger.state, ledger.network, application, ledger.height + 1)
            if ticket is not None:
                self._tickets.reserve(ticket, application.applicant)
            elif not self._take_turn():
                return Throttled()
            task = asyncio.create_task(self._present(application, ticket))
            self._presenting[application.applicant] = task
        await asyncio.wait([task], timeout=HOLD)
        if standing := self._standing(application):
            return standing
        if task.done() and not task.cancelled() and (reason := task.result()):
            raise Rejected(reason)
        return Queued()

    def _ticket_of(self, petition: Petition) -> bytes:
        application, proof = petition.application, petition.proof
        if proof is None or not is_signed(
            proof.ticket, proof.signature, "pass", self._ledger.network, application
        ):
            raise Rejected("the invite's secret is wrong; ask for a new invite")
        return self._tickets.check(proof.ticket, application.applicant)

    def _take_turn(self) -> bool:
        now = time.monotonic()
        rested = max(self._rested, now) + JOIN_INTERVAL
        if len(self._presenting) >= MAX_PETITIONS or rested - now > JOIN_BURST * JOIN_INTERVAL + 1e-6:
            return False
        self._rested = rested
        return True

    async def _present(self, application: Application, ticket: bytes | None) -> str | None:
        """Put an application on the chain, however long that takes. Returns why not, if it is refused."""
        try:
            await self._ledger.submit(Admit(application))
        except Rejected as error:
            if ticket is not None:
                self._tickets.reserve(ticket, None)
            return str(error)
        finally:
            del self._presenting[application.applicant]
        if ticket is not None:
            self._tickets.spend(ticket)
        return None

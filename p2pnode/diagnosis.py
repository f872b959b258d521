"""What is wrong with a node, in words. It reads the folder and probes peers itself, so it needs no daemon."""

import asyncio
import shutil
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct
from nacl.signing import SigningKey

from p2pnode.chain.contracts.evidence import OFFENCES
from p2pnode.chain.contracts.members import MEMBERS, NAMES, authorities_of, fingerprint, name_of
from p2pnode.chain.execution import RulesTooNew, charter_in_force
from p2pnode.chain.signing import node_id
from p2pnode.chain.store import Store
from p2pnode.chain.votes import quorum
from p2pnode.client import Client, NotRunning
from p2pnode.common.database import StorageError
from p2pnode.common.disk import DAMAGED, REASON
from p2pnode.common.names import listed
from p2pnode.config import read_config
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.inspection import Inspection
from p2pnode.ledger.invite import Invite, parse_invite
from p2pnode.ledger.ledger import why_no_member
from p2pnode.net.book import Book
from p2pnode.net.faults import Fault
from p2pnode.net.gossip import CLONED
from p2pnode.net.probe import probe

PROBE_SECONDS = 5.0
MAX_PROBED = 16  # members, besides the authorities
LOW_DISK = 200 * 2**20

Addresses = dict[bytes, tuple[str, ...]]


class Diagnosis(Struct, frozen=True):
    check: str
    level: Literal["ok", "note", "problem"]
    text: str


def diagnose(home: Home, invite: str | None) -> Iterator[Diagnosis]:
    """`invite` is one to try without spending it. By default it is that of a join that did not finish."""
    try:
        if not home.holds_node():
            if invite is None:
                raise UserError(f"{home.folder} holds no node. Run `p2pnode start`, or give its --home.")
            yield from _newcomer(parse_invite(invite), SigningKey.generate())
            return
        with Inspection(home) as found:
            yield from _folder(found)
            status, finding = _daemon(home)
            yield finding
            key, store, records, book = found.key, found.store, found.records, found.book
            if key is None or store is None or records is None or book is None:
                return
            if store.genesis is not None:
                if invite is not None and parse_invite(invite).network != store.tip.network:
                    raise UserError("Wrong network: this node belongs to another than the invite's.")
                yield from _standing(store, node_id(key), status)
                yield from _network(home, store, book, key, running=status is not None)
            elif invite := invite or records.setting("invite", str | None):
                yield from _newcomer(parse_invite(invite), key)
            else:
                raise UserError("This node is in no network. Run `p2pnode start`, with --join to join one.")
    except (UserError, StorageError) as error:
        yield Diagnosis("node", "problem", str(error))


def _folder(found: Inspection) -> Iterator[Diagnosis]:
    home, faults = found.home, list(found.problems())
    try:
        read_config(home)
    except UserError as error:
        faults.append(str(error))
    if found.key and home.key.stat().st_mode & 0o077:
        faults.append(f"Other users may read the secret key. Run: chmod 600 {home.key}")
    if (free := shutil.disk_usage(home.folder).free) < LOW_DISK:
        faults.append(f"Only {free >> 20} MiB are free, and a node stops when its disk is full. Make room.")
    yield from (Diagnosis("folder", "problem", fault) for fault in faults)
    if not faults:
        yield Diagnosis("folder", "ok", f"{home.folder} is in order.")
    if found.setting("configured", bool) and not home.config.exists():
        yield Diagnosis("folder", "note", f"{home.config} was there at the last start, and is missing now.")
    reasons = f"{DAMAGED}/*/{REASON}"
    for reason in sorted([*home.folder.glob(reasons), *home.tables.glob(reasons)]):
        why = reason.read_text(encoding="utf-8", errors="replace").strip()
        yield Diagnosis("folder", "note", f"Mended: {why} Delete {reason.parent} once you no longer need it.")


def _daemon(home: Home) -> tuple[dict[str, Any] | None, Diagnosis]:
    try:
        status = Client(home).call("status")
    except NotRunning as error:
        text = "The daemon is not running. Start it: p2pnode start"
        return None, Diagnosis("daemon", "problem", str(error) if home.api.name in str(error) else text)
    except UserError as error:
        return None, Diagnosis("daemon", "problem", str(error).replace("\n  ", " ").replace("\n", ". "))
    return status, Diagnosis("daemon", "ok", f"p2pnode {status['version']} is running.")


def _standing(store: Store, me: bytes, status: dict[str, Any] | None) -> Iterator[Diagnosis]:
    if MEMBERS.get(store, me):
        yield Diagnosis("member", "ok", f"{name_of(store, me)} is a member, at block {store.height:,}.")
    elif NAMES.get(store, me):
        yield Diagnosis("member", "problem", why_no_member(store, me))
    else:
        yield Diagnosis("member", "problem", "This node was admitted, but has yet to fetch the chain.")
    try:
        text = f"The network is on rules version {charter_in_force(store).rules}, which this release knows."
        yield Diagnosis("version", "ok", text)
    except RulesTooNew as reason:
        yield Diagnosis("version", "problem", f"Old version. {reason}")
    if status and CLONED in status["warnings"]:
        yield Diagnosis("key", "problem", CLONED)
    if store.restored:
        waiting = status["warnings"][-1] if status and status["warnings"] else "This node was restored."
        yield Diagnosis("restore", "problem", f"{waiting} See `p2pnode resume --help`.")
    for offender, _ in OFFENCES.items(store):
        if offender in authorities_of(store):
            text = f"The authority {name_of(store, offender)} has signed twice. See `p2pnode votes`."
            yield Diagnosis("evidence", "problem", text)


def _newcomer(invite: Invite, key: SigningKey) -> Iterator[Diagnosis]:
    faults = _probe({entry.node: entry.addresses for entry in invite.entry_points}, key, invite.network)
    usable = [fault for fault in faults.values() if _answers(fault)]
    for entry in invite.entry_points:
        where, fault = listed(entry.addresses), faults[entry.node]
        if _answers(fault):
            yield Diagnosis("entry point", "ok", f"{where} answers for the invite's network.")
        else:
            yield Diagnosis(
                "entry point", "note" if usable else "problem", f"{where} is unreachable: {fault}."
            )
    if None in usable:
        yield Diagnosis("member", "problem", "This node is admitted. Run `p2pnode start` to finish joining.")
    else:
        text = "This node is not admitted. It applies while `p2pnode start --join INVITE` runs."
        yield Diagnosis("member", "problem", text)


def _network(home: Home, store: Store, book: Book, key: SigningKey, *, running: bool) -> Iterator[Diagnosis]:
    me, authorities = node_id(key), authorities_of(store)
    known = {*book.entry_points, *(member for member, _ in MEMBERS.items(store))} - {me}
    listening = {node: book.addresses(node) for node in sorted(known) if book.addresses(node)}
    own = book.addresses(me)
    spare = [node for node in listening if node not in authorities][MAX_PROBED:]
    addresses = {node: places for node, places in listening.items() if node not in spare}
    faults = _probe(addresses | ({me: own} if running and own else {}), key, store.tip.network)
    if not _answers(fault := faults.pop(me, None)):
        text = (
            f"This node advertises {listed(own)}, and cannot reach itself there: {fault}. Check --advertise."
        )
        yield Diagnosis("address", "note", text)
    answering = [fault for fault in faults.values() if _answers(fault)]
    called = running and bool(Client(home).call("status")["peers"])
    for node, fault in faults.items():
        if not _answers(fault):
            name = NAMES.get(store, node) or fingerprint(node)
            text = f"{name} at {listed(addresses[node])} is unreachable: {fault}."
            yield Diagnosis("peer", "note" if answering or called else "problem", text)
    if answering and None not in answering:
        text = "No peer counts this node as a member: it was removed, or is not admitted. Ask an authority."
        yield Diagnosis("member", "problem", text)
    elif answering:
        yield Diagnosis("peer", "ok", f"{len(answering)} of {len(faults)} peers with an address answer.")
    if running:
        faults = {bytes.fromhex(node): fault for node, fault in Client(home).call("roll_call").items()}
    yield _quorum(store, me, faults)


def _quorum(store: Store, me: bytes, faults: dict[bytes, str | None]) -> Diagnosis:
    authorities = authorities_of(store)
    down = [name_of(store, node) for node in authorities if not _answers(faults.get(node))]
    unknown = [name_of(store, node) for node in authorities if node not in faults and node != me]
    needed, up = quorum(len(authorities)), len(authorities) - len(down) - len(unknown)
    own = " (counting this node)" if me in authorities else ""
    text = f"{up} of {len(authorities)}{own}, and a block needs {needed}."
    if down:
        text += f" Down: {listed(down)}."
    if up + len(unknown) < needed:
        return Diagnosis("authorities", "problem", f"Too few authorities are up: {text}")
    if unknown:
        text += f" Only a running daemon can reach {listed(unknown)}."
    return Diagnosis("authorities", "note" if down or unknown else "ok", f"Authorities up: {text}")


def _answers(fault: str | None) -> bool:
    return fault in (None, Fault.NOT_A_MEMBER.value)


def _probe(addresses: Addresses, key: SigningKey, network: bytes) -> dict[bytes, str | None]:
    """What is wrong with each node, going by the best of its addresses."""

    async def best(node: bytes) -> str | None:
        faults = await asyncio.gather(
            *(probe(at, key, network, node, PROBE_SECONDS) for at in addresses[node])
        )
        return next(filter(_answers, faults), faults[0])

    async def everyone() -> dict[bytes, str | None]:
        return dict(zip(addresses, await asyncio.gather(*map(best, addresses)), strict=True))

    return asyncio.run(everyone())

"""For operators: metrics, health, a roll call of the authorities, resuming after a restore, and a new key."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable

from aiohttp import web

from p2pnode.api.action import Actions
from p2pnode.api.node import RunningNode
from p2pnode.chain.contracts.evidence import OFFENCES
from p2pnode.chain.contracts.members import CHARTER, HEADCOUNT, MEMBERS, authorities_of
from p2pnode.chain.contracts.motions import open_tallies
from p2pnode.chain.votes import faults_survived, quorum
from p2pnode.errors import UserError
from p2pnode.identity import derive
from p2pnode.jobs import view
from p2pnode.ledger.joining import GENESIS_TOPIC, MAX_ANSWER_BYTES
from p2pnode.net.transport import Refused, Unreachable
from p2pnode.version import VERSION

actions = Actions()

ROLL_CALL = 5.0  # seconds
OPEN_STATES = ("matching", "awaiting-approval", "running", "stalled")
_STARTED = time.time()


def routes(current: Callable[[], RunningNode | None]) -> list[web.RouteDef]:
    """For monitors, which send a plain GET and do not hold the owner's token."""

    async def health(_: web.Request) -> web.Response:
        if (node := current()) and is_healthy(node):
            return web.Response(text="ok\n")
        raise web.HTTPServiceUnavailable(text="unhealthy: `p2pnode doctor` says why\n")

    async def scrape(request: web.Request) -> web.Response:
        if (node := current()) is None:
            raise web.HTTPServiceUnavailable(text="the node is starting\n")
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(offered, f"Bearer {await metrics_token(node)}".encode()):
            raise web.HTTPUnauthorized(text="send the bearer token that `p2pnode metrics --token` prints\n")
        return web.Response(text=await metrics(node), content_type="text/plain; version=0.0.4")

    return [web.get("/health", health), web.get("/metrics", scrape)]


def is_healthy(node: RunningNode) -> bool:
    """Whether this node can do its part: it is a member, follows the chain, and can reach a quorum."""
    ledger = node.ledger
    unwell = ledger.halted or ledger.restoring or node.network.is_cloned
    well = MEMBERS.get(ledger.state, node.network.me) and not unwell
    return bool(well) and _authorities_up(node) >= quorum(len(authorities_of(ledger.state)))


def _authorities_up(node: RunningNode) -> int:
    """From what the network already knows, so that a scrape sends nothing."""
    down = node.network.dial_errors()
    return sum(authority not in down for authority in authorities_of(node.ledger.state))


@actions.add
async def metrics(node: RunningNode) -> str:
    """Counts only: no name of a member, table or column."""
    ledger, network, state = node.ledger, node.network, node.ledger.state
    charter, links = CHARTER.require(state), network.links()
    states = [view.summary(node.jobs, key)["state"] for key in node.jobs.active]
    awaiting = sum(bool(job.questions) for job in node.jobs.active.values())
    direct = sum(link.direct for link in links)
    disk = os.statvfs(node.home.folder)
    families: list[tuple[str, str, float | dict[str, float]]] = [
        ("build_info", "The release that is running.", {f'version="{VERSION}"': 1}),
        ("start_time_seconds", "When the daemon started.", _STARTED),
        ("cpu_seconds_total", "Processor time used.", time.process_time()),
        ("disk_free_bytes", "Room left for the node's folder.", disk.f_bavail * disk.f_frsize),
        ("healthy", "1 if the health check passes.", is_healthy(node)),
        ("chain_height", "The last final block.", ledger.height),
        ("chain_syncing", "1 while a peer has later blocks.", ledger.behind()),
        ("chain_halted", "1 if the voted rules need a newer release.", bool(ledger.halted)),
        ("members", "Members of the network.", HEADCOUNT.require(state)),
        ("authorities", "Authorities in office.", len(charter.authorities)),
        ("authorities_up", "Authorities not known to be out of reach.", _authorities_up(node)),
        ("faults_survived", "Authorities that may fail.", faults_survived(len(charter.authorities))),
        ("open_votes", "Motions that await votes.", len(list(open_tallies(state, ledger.height + 1)))),
        ("double_signers", "Nodes proved to have signed twice.", len(list(OFFENCES.items(state)))),
        ("peers", "Open channels.", {'link="direct"': direct, 'link="relayed"': len(links) - direct}),
        ("sent_bytes_total", "Bytes sent to peers.", network.bytes_sent),
        ("received_bytes_total", "Bytes received from peers.", network.bytes_received),
        ("tables", "Tables shared.", len(node.shares.names())),
        ("jobs", "This node's open jobs.", {f'state="{name}"': states.count(name) for name in OPEN_STATES}),
        ("approvals", "Jobs that await this owner.", awaiting),
    ]
    lines = []
    for name, text, values in families:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP p2pnode_{name} {text}", f"# TYPE p2pnode_{name} {kind}"]
        if isinstance(values, dict):
            lines += [f"p2pnode_{name}{{{labels}}} {value}" for labels, value in values.items()]
        else:
            lines.append(f"p2pnode_{name} {values + 0}")  # True as 1
    return "\n".join(lines) + "\n"


@actions.add
async def metrics_token(node: RunningNode) -> str:
    """Unlike the owner's token, it outlives a restart and opens nothing but /metrics."""
    return derive(node.jobs.context.secret, "metrics").hex()


@actions.add
async def roll_call(node: RunningNode) -> dict[str, str | None]:
    """Why each authority, by id, does not answer now; None for those that do."""

    async def fault(authority: bytes) -> str | None:
        try:
            if authority != node.network.me:
                await node.network.request(
                    authority, GENESIS_TOPIC, b"", limit=MAX_ANSWER_BYTES, timeout=ROLL_CALL
                )
        except (Unreachable, Refused) as error:
            return str(error)
        return None

    authorities = authorities_of(node.ledger.state)
    faults = await asyncio.gather(*map(fault, authorities))
    return {authority.hex(): why for authority, why in zip(authorities, faults, strict=True)}


@actions.add
async def resume(node: RunningNode) -> dict[str, int]:
    ledger = node.ledger
    authorities = authorities_of(ledger.state)
    if not ledger.restoring:
        raise UserError("This node is not waiting after a restore, so there is nothing to resume.")
    if node.network.me not in authorities or faults_survived(len(authorities)):
        raise UserError(
            "There is no need: this node signs again by itself once the other authorities are up."
        )
    if ledger.behind():
        raise UserError("This node is still fetching blocks. Try again when `p2pnode status` stops syncing.")
    ledger.resume_signing()
    return {"height": ledger.height}


@actions.add
async def rotate_key(node: RunningNode) -> str:
    """The new id. The daemon then restarts under it."""
    if node.jobs.active:
        raise UserError("This node has open jobs. Let them finish, or cancel them: p2pnode jobs")
    return (await node.rotation.submit()).hex()

"""API actions on the node and its network."""

from typing import Any

from p2pnode.api.action import Actions
from p2pnode.api.node import RunningNode
from p2pnode.chain.contracts.members import CHARTER, MEMBERS, fingerprint, name_of
from p2pnode.chain.votes import faults_survived
from p2pnode.net.gossip import CLONED
from p2pnode.version import VERSION

actions = Actions()


@actions.add
async def status(node: RunningNode) -> dict[str, Any]:
    ledger, state, me = node.ledger, node.ledger.state, node.network.me
    ledger.check_membership()
    charter = CHARTER.require(state)
    cloned = CLONED if node.network.is_cloned else ""
    runs = ((key, part.epoch_run) for key, part in node.jobs.active.items())
    stalled = [
        f"Job {key.hex()} is held up: {run.stalls.describe()}."
        for key, run in runs
        if run and run.stalls.holds
    ]
    troubles = [each for each in (cloned, ledger.halted, ledger.restoring or ledger.standstill) if each]
    return {
        "name": name_of(state, me),
        "id": me.hex(),
        "version": VERSION,
        "network": ledger.network.hex(),
        "open": charter.open,
        "rules": charter.rules,
        "height": ledger.height,
        "head": ledger.head.hex(),
        "syncing": ledger.behind(),
        "port": node.network.port,
        "members": sorted(member.name for _, member in MEMBERS.items(state)),
        "peers": sorted(name_of(state, link.peer) for link in node.network.links()),
        "authorities": sorted(name_of(state, authority) for authority in charter.authorities),
        "faults_survived": faults_survived(len(charter.authorities)),
        "tables": node.shares.names(),
        "open_jobs": len(node.jobs.active),
        "awaiting_approval": [key.hex() for key, part in node.jobs.active.items() if part.questions],
        "offline": sorted(
            each.name for key, each in MEMBERS.items(state) if key != me and node.network.is_off(key)
        ),
        "node_warnings": troubles,  # those that are not about one job
        "warnings": [*stalled, *troubles],
    }


@actions.add
async def peers(node: RunningNode) -> list[dict[str, Any]]:
    state, blocked = node.ledger.state, node.jobs.context.blocked()
    authorities = CHARTER.require(state).authorities
    links = {link.peer: link for link in node.network.links()}
    return [
        {
            "name": member.name,
            "id": key.hex(),
            "fingerprint": fingerprint(key),
            "self": key == node.network.me,
            "authority": key in authorities,
            "blocked": key in blocked,
            "connected": key in links,
            "address": links[key].address if key in links else None,
            "via": name_of(state, via) if key in links and (via := links[key].via) else None,
        }
        for key, member in sorted(MEMBERS.items(state), key=lambda item: item[1].name)
    ]

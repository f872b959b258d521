"""Who can reach whom, and who gossips with whom. No I/O."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Set

from p2pnode.net.limits import MAX_RELAYS, RING_STEPS
from p2pnode.net.transport import NodeId

Links = Mapping[NodeId, Set[NodeId]]  # the direct links that each node claims


def _confirmed(links: Links, me: NodeId, node: NodeId, among: Set[NodeId]) -> list[NodeId]:
    """A link counts if both ends claim it, so neither a liar nor a dead node's last word makes one."""
    return [other for other in links.get(node, set()) & among if node == me or node in links[other]]


def reachable(links: Links, me: NodeId) -> set[NodeId]:
    unseen, frontier = links.keys() - {me}, [me]
    while frontier and unseen:
        found = _confirmed(links, me, frontier.pop(), unseen)
        unseen.difference_update(found)
        frontier += found
    return links.keys() - unseen - {me}


def relays_to(links: Links, me: NodeId, peer: NodeId, cost: Callable[[NodeId], float]) -> tuple[NodeId, ...]:
    """The cheapest path's relays, or () if there is none. `cost` is asked once for each."""
    unseen = links.keys() - {me}
    paths: list[tuple[float, tuple[NodeId, ...]]] = [(0.0, ())]
    while paths:
        spent, path = heapq.heappop(paths)
        for node in _confirmed(links, me, path[-1] if path else me, unseen):
            if node == peer:
                if path:
                    return path
            elif len(path) < MAX_RELAYS:
                unseen.remove(node)
                heapq.heappush(paths, (spent + cost(node), (*path, node)))
    return ()


def ring(me: NodeId, others: Iterable[NodeId]) -> list[NodeId]:
    """The others in the order of their ids, from this node's successor round to its predecessor."""
    return sorted(others, key=lambda node: (node < me, node))


def ring_neighbours(me: NodeId, others: Iterable[NodeId]) -> set[NodeId]:
    """Symmetric, and connected since it holds the ring itself. Up to nine nodes form a full mesh."""
    order = ring(me, others)
    return {order[index] for step in RING_STEPS if step <= len(order) for index in (step - 1, -step)}

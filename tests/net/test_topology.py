import random

import pytest

from p2pnode.net.topology import reachable, relays_to, ring_neighbours


def graph(*edges):
    links = {}
    for a, b in edges:
        links.setdefault(a, set()).add(b)
        links.setdefault(b, set()).add(a)
    return links


@pytest.mark.parametrize("size", [1, 2, 5, 9, 10, 32, 64, 200])
def test_gossip_links_are_few_mutual_and_connect_everyone(size):
    chance = random.Random(size)
    nodes = {chance.randbytes(32) for _ in range(size)}
    links = {node: ring_neighbours(node, nodes - {node}) for node in nodes}
    assert all(min(size - 1, 8) <= len(each) <= 12 for each in links.values())
    assert all(node in links[other] for node in nodes for other in links[node])
    assert reachable(links, min(nodes)) == nodes - {min(nodes)}


def test_the_cheapest_relays_are_chosen():
    links = graph("ab", "bz", "ac", "cd", "dz", "xy")
    assert relays_to(links, "a", "z", lambda _: 1) == ("b",)
    assert relays_to(links, "a", "z", lambda relay: 5 if relay == "b" else 1) == ("c", "d")
    assert relays_to(links, "a", "x", lambda _: 1) == ()


def test_a_link_that_one_end_alone_claims_is_not_used():
    links = graph("ab", "yz")
    links["b"].add("z")
    assert reachable(links, "a") == {"b"}
    assert relays_to(links, "a", "z", lambda _: 1) == ()

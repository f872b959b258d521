"""The job protocol: the sums of each analysis, which all members of a job must make alike.

Its number is part of the name by which offers and requests call an analysis, so matching leaves out a node
of another protocol under any version of the chain's rules.
"""

import re

from p2pnode.chain.contracts.offers import OFFERS
from p2pnode.chain.state import State
from p2pnode.models.registry import is_built_in

PROTOCOL = 3  # raise it whenever a built-in analysis changes what it sums

_LACKS = re.compile(rf"does not have the model (\S+)@{PROTOCOL}\b")


def on_chain(analysis: str) -> str:
    return f"{analysis}@{PROTOCOL}"


def _protocol_of(state: State, member: bytes) -> int:
    """Going by its offers, if it has any."""
    numbers = (
        word.partition("@")[2] for _, offer in OFFERS.items(state, member) for word in offer.models[:1]
    )
    return next((int(number) if number.isdecimal() else 1 for number in numbers), PROTOCOL)


def explain(state: State, member: bytes, left_out: str) -> str:
    """Matching's reason for leaving a member out, with the cause behind a model that it seems to lack."""
    if (lacks := _LACKS.search(left_out)) is None:
        return left_out
    theirs = _protocol_of(state, member)
    if theirs > PROTOCOL:
        return "runs a newer p2pnode, so this node must be upgraded to work with it"
    if theirs < PROTOCOL or is_built_in(lacks[1]):
        return "offered its table from an older p2pnode, and must upgrade to take part"
    return _LACKS.sub(r"does not have the model \1", left_out)

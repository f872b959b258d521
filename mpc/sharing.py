"""One member's arithmetic in the secure sum: from its value and its shards to its deviation secret.

Member i hides its value as f_i(0) of a random polynomial, and deals each peer j the shard f_i(x_j). Its local
secret is the sum of the shards that it holds. Times its deviation coefficient c_i, which is its Lagrange
basis polynomial at 0, that is its deviation secret. Since f_i(0) is the sum of all c_j f_i(x_j),

    deviation secret of i = value of i + sum over peers j of (c_i f_j(x_i) - c_j f_i(x_j)).

Each pair grows one uniform stream s from both their seeds, and their shards are defined from it: with i the
lower id, f_j(x_i) = s / 2c_i and f_i(x_j) = -s / 2c_j. The pair's term is then s for i and -s for j, whatever
the points x are, so nothing is multiplied. The tests build the polynomials, and get the same numbers.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from p2pnode.mpc.encoding import Encoding, Floats
from p2pnode.mpc.field import Elements

MAX_MEMBERS = 1_000


class Shards(NamedTuple):
    """What a pair's stream grows from."""

    key: bytes
    aes: bool = False  # both have instructions for it


def deviation_secret(
    values: Floats, encoding: Encoding, me: bytes, shards: Mapping[bytes, Shards]
) -> Elements:
    """Those of all members add up to the sum of their values. In a fleet, only neighbours have shards."""
    field = encoding.field
    streams = {peer: field.stream(key, len(values), aes) for peer, (key, aes) in shards.items()}
    secret = np.empty((len(field.primes), len(values)), np.uint64)
    for block in field.blocks(len(values)):
        total = encoding.encode(values[block])
        for peer, stream in streams.items():
            total = (field.add if me < peer else field.subtract)(total, next(stream))
        secret[:, block] = total
    return secret

"""One member's arithmetic in the secure sum: shards, local secret, deviation coefficient and secret.

Member i hides its value as f(0) of a random polynomial of degree n-1. The secret and the n-1 shards f(x) for
its peers fix that polynomial, so those shards are drawn from seeds, and only its own has to be computed.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from p2pnode.mpc.encoding import Encoding, Floats
from p2pnode.mpc.field import PRIME_BITS, Elements, Field

MAX_MEMBERS = 256

Keys = Mapping[bytes, bytes]  # for each peer, the key that a shard grows from


def x_coordinates(members: Sequence[bytes]) -> dict[bytes, int]:
    """A distinct non-zero x for each node id, below every prime."""
    xs: dict[bytes, int] = {}
    for member in sorted(members):
        digest = hashlib.sha256(b"p2pnode x " + member).digest()
        x = 1 + int.from_bytes(digest) % 2 ** (PRIME_BITS - 1)
        while x in xs.values():
            x += 1
        xs[member] = x
    return xs


def deviation_coefficient(x: int, xs: Sequence[int], modulus: int) -> int:
    """The Lagrange basis polynomial of `x`, at 0."""
    others = [other for other in xs if other != x]
    return math.prod(others) * pow(math.prod(other - x for other in others), -1, modulus) % modulus


class Sharing:
    def __init__(self, field: Field, members: Sequence[bytes], me: bytes) -> None:
        self._field = field
        xs = x_coordinates(members)
        points = list(xs.values())
        coefficients = {member: deviation_coefficient(x, points, field.modulus) for member, x in xs.items()}
        own = coefficients.pop(me)
        inverse = pow(own, -1, field.modulus)
        self._deviation_coefficient = field.factor(own)
        # f(0) is the sum of coefficient times shard over all members, which is solved for the own shard.
        self._of_secret = field.factor(inverse)
        self._of_shard = {peer: field.factor(-c * inverse) for peer, c in coefficients.items()}

    def own_shard(self, secret: Elements, dealt: Keys, block: slice) -> Elements:
        shards = ((factor, self._field.expand(dealt[peer], block)) for peer, factor in self._of_shard.items())
        return self._field.combine(chain([(self._of_secret, secret)], shards))

    def local_secret(self, own_shard: Elements, received: Keys, block: slice) -> Elements:
        """The sum of the shards that this member holds. It never leaves."""
        total = own_shard
        for key in received.values():
            total = self._field.add(total, self._field.expand(key, block))
        return total

    def deviation_secret(self, local_secret: Elements) -> Elements:
        return self._field.combine([(self._deviation_coefficient, local_secret)])


sharing_of = lru_cache(maxsize=64)(Sharing)


def conceal(
    values: Floats, encoding: Encoding, members: tuple[bytes, ...], me: bytes, dealt: Keys, received: Keys
) -> Elements:
    """The deviation secret for a vector. Those of all members add up to the sum of their values."""
    field = encoding.field
    sharing = sharing_of(field, members, me)
    concealed = np.empty((len(field.primes), len(values)), np.uint64)
    for block in field.blocks(len(values)):
        own_shard = sharing.own_shard(encoding.encode(values[block]), dealt, block)
        concealed[:, block] = sharing.deviation_secret(sharing.local_secret(own_shard, received, block))
    return concealed

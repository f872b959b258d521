"""One member's arithmetic in the secure sum: shards, local secret, deviation coefficient and secret.

Member i hides its value as f_i(0) of a random polynomial of degree n-1. The secret and the n-1 shards
f_i(x_j) for its peers fix that polynomial, so those shards grow from seeds, and only its own is computed.
Two members grow one stream from both their seeds, which serves as f_i(x_j) and as f_j(x_i).

Every step is linear in the secret and the shards. So the steps are taken once for a cohort, on forms (rows of
weights), and a vector then costs one matrix product instead of a reduction after each step.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from p2pnode.mpc.encoding import Encoding, Floats
from p2pnode.mpc.field import SHARD_PLACES, Elements, Field, Weights
from p2pnode.mpc.hashing import digest

MAX_MEMBERS = 1_000

Form = NDArray[np.object_]  # of Python integers


def deviation_coefficient(x: int, xs: Iterable[int], modulus: int) -> int:
    """The Lagrange basis polynomial of `x`, at 0."""
    others = [other for other in xs if other != x]
    return math.prod(others) * pow(math.prod(other - x for other in others), -1, modulus) % modulus


@lru_cache(maxsize=64)
def x_coordinates(members: tuple[bytes, ...], field: Field) -> Sequence[int]:
    """A distinct non-zero x for each node id.

    The deviation coefficients must be distinct too: what hides two members from all others is their common
    stream times the difference of their coefficients, and others could choose ids that make it zero.
    """
    salts = count()
    while True:
        prefix = b"p2pnode x %d " % next(salts)
        xs = [1 + int.from_bytes(digest(prefix + m)) % (min(field.primes) - 1) for m in members]
        if len(set(xs)) == len(xs):
            coefficients = [deviation_coefficient(x, xs, field.modulus) for x in xs]
            if all(len({c % p for c in coefficients}) == len(xs) for p in field.primes):
                return xs


def own_shard(secret: Form, shards: Mapping[int, Form], x: int, modulus: int) -> Form:
    """f(0) is the sum of coefficient times shard over all points. This solves that for the shard at `x`."""
    xs = [x, *shards]
    rest = secret - sum(deviation_coefficient(at, xs, modulus) * shard for at, shard in shards.items())
    own: Form = rest * pow(deviation_coefficient(x, xs, modulus), -1, modulus) % modulus
    return own


def local_secret(own: Form, received: Iterable[Form]) -> Form:
    """The sum of the shards that a member holds. It never leaves."""
    return sum(received, own)


def deviation_secret(coefficient: int, local: Form, modulus: int) -> Form:
    """What a member shares. Those of all members add up to the sum of their secrets."""
    shared: Form = coefficient * local % modulus
    return shared


@lru_cache(maxsize=256)
def _weights(field: Field, places: tuple[int, ...], members: tuple[bytes, ...], me: bytes) -> Weights:
    """The deviation secret as weights on the limbs of the secret, and then of each peer's stream."""
    xs = x_coordinates(members, field)
    x = xs[members.index(me)]
    secret, *streams = np.identity(len(xs), dtype=object)
    shards = dict(zip([other for other in xs if other != x], streams, strict=True))
    local = local_secret(own_shard(secret, shards, x, field.modulus), shards.values())
    of_secret, *of_streams = deviation_secret(
        deviation_coefficient(x, xs, field.modulus), local, field.modulus
    )
    assert of_secret == 1  # so the low bits of the secret need no weight
    return field.weights([*places, *(weight * place for weight in of_streams for place in SHARD_PLACES)])


@lru_cache(maxsize=256)
def _sparse_weights(field: Field, places: tuple[int, ...], signs: tuple[int, ...]) -> Weights:
    return field.weights([*places, *(sign * place for sign in signs for place in SHARD_PLACES)])


def conceal(
    values: Floats,
    encoding: Encoding,
    members: tuple[bytes, ...],
    me: bytes,
    keys: Mapping[bytes, bytes],
    sparse: bool = False,
) -> Elements:
    """The deviation secret for a vector, given the key of the stream that is shared with each peer.

    In a fleet only neighbours share a stream. One adds it and the other takes it off, which is what the
    difference of their coefficients comes to, without the work of finding a thousand of them.
    """
    field, peers = encoding.field, sorted(keys)
    if not sparse:
        weights = _weights(field, encoding.places, members, me)
    else:
        weights = _sparse_weights(field, encoding.places, tuple(1 if me < peer else -1 for peer in peers))
    concealed = np.empty((len(field.primes), len(values)), np.uint64)
    streams = [field.stream(keys[peer], len(values)) for peer in (peers if sparse else members) if peer != me]
    for block in field.blocks(len(values)):
        limbs, rest = encoding.encode(values[block])
        shards = chain.from_iterable(map(next, streams))
        concealed[:, block] = field.combine(weights, chain(limbs, shards), rest)
    return concealed

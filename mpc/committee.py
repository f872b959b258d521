"""The members who compute on sealed values, and the keys from which their masks grow.

Of a committee of 2t + 1, each group of t + 1 has a key. So any t members lack one key, and so one part of
every mask. This is the pseudorandom secret sharing of Cramer, Damgård and Ishai.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations

from nacl.bindings import crypto_scalarmult, crypto_scalarmult_base
from nacl.exceptions import CryptoError

from p2pnode.mpc.errors import CohortError
from p2pnode.mpc.hashing import digest

Group = tuple[int, ...]
Publish = Callable[[Mapping[str, Sequence[str]]], dict[str, list[str]]]

MIN_MEMBERS = 3
MAX_COMMITTEE = 5  # one of seven would have 35 keys, and take four times as long


@dataclass(frozen=True)
class Committee:
    """As one member knows it. Members are numbered, and the first `size` are the committee."""

    size: int
    me: int
    pairs: Mapping[int, bytes]  # the key that it has in common with each other member
    groups: Mapping[Group, bytes]  # the keys of the groups that it is in

    @classmethod
    def agree(cls, members: int, secret: bytes, publish: Publish) -> "Committee":
        """`publish` gives the union of what all members give it. The same secrets give the same keys."""
        own = digest(b"p2pnode committee " + secret)
        public = crypto_scalarmult_base(own).hex()
        keys = publish({"": [public]})[""]
        everyone = "".join(keys).encode()
        keys = sorted(keys, key=lambda key: digest(everyone + key.encode()))
        try:
            if len(keys) != members:
                raise ValueError
            me, size = keys.index(public), min(members - 1 + members % 2, MAX_COMMITTEE)
            pairs = {
                at: digest(everyone + crypto_scalarmult(own, bytes.fromhex(key.zfill(64))[:32]))
                for at, key in enumerate(keys)
                if at != me
            }
            return cls(size, me, pairs, _group_keys(size, me, pairs, publish))
        except (ValueError, LookupError, CryptoError):
            raise CohortError("A member sent a malformed key for the sealed totals.") from None

    @property
    def computes(self) -> bool:
        return self.me < self.size

    def weight_at_zero(self) -> Fraction:
        """Of this member's share, among the committee's shares of a polynomial of degree up to 2t."""
        return math.prod(
            (Fraction(at + 1, at - self.me) for at in range(self.size) if at != self.me), start=Fraction(1)
        )

    def share_of_one(self, group: Group) -> Fraction:
        """Here, of the polynomial of degree t that is 1 at zero, and 0 at each member outside the group."""
        return math.prod(
            (Fraction(at - self.me, at + 1) for at in range(self.size) if at not in group), start=Fraction(1)
        )


def _group_keys(size: int, me: int, pairs: Mapping[int, bytes], publish: Publish) -> dict[Group, bytes]:
    """A group's key is that of its first two members. The first sends it to any third."""
    mine = [group for group in combinations(range(size), size // 2 + 1) if me in group]

    def between(other: int, group: Group) -> int:
        return int.from_bytes(digest(pairs[other] + bytes(group)))

    sent = {
        str(group): [f"{between(group[1], group) ^ between(group[2], group):x}"]
        for group in mine
        if len(group) > 2 and group[0] == me
    }
    received = publish(sent) if size > MIN_MEMBERS else {}
    keys = {}
    for group in mine:
        key = between(group[1] if group[0] == me else group[0], group)
        if me in group[2:]:
            key ^= int(received[str(group)][0], 16) % 2**256
        keys[group] = key.to_bytes(32)
    return keys

"""What a node sends, read before it is encrypted."""

import json
import os
import struct
from fractions import Fraction
from pathlib import Path

import numpy as np

from p2pnode.mpc.encoding import Encoding
from tests.daemon.tables import LOGISTIC, save, table


def spellings(value):
    """A number as MessagePack, NumPy or a text would hold it."""
    return [struct.pack(">d", value), struct.pack("<d", value), repr(value).encode()[:12]]


def test_nothing_sent_holds_a_row_a_rare_level_or_the_sites_own_totals(sites, tmp_path):
    a, _ = sites.add("a", "c")
    path = os.pathsep.join(
        [str(Path(__file__).with_name("tap")), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    tapped = os.environ | {"PYTHONPATH": path, "TAP": str(tmp_path / "tap")}
    b = (
        sites.new("b")
        .launch("--name", "b", "--listen", "127.0.0.1:0", "--join", a.invite(), env=tapped)
        .ready()
    )
    frames = [table(seed).assign(ward=np.resize(["medical", "surgical"], 80)) for seed in range(3)]
    frames[2].loc[:2, "ward"] = "isolation"
    sites.share_all(save(tmp_path, frames), "--trust-exact", "members")
    b.result(b.begin(**LOGISTIC))
    b.result(b.begin(model="stats", holdout=False))

    sent = (tmp_path / "tap.frames").read_bytes()
    assert b"surgical" in sent  # the tap hears what is meant to be sent
    assert b"isolation" not in sent
    secrets = [
        form for cell in frames[2][["u", "v", "cost"]].to_numpy().ravel() for form in spellings(float(cell))
    ]
    for line in (tmp_path / "tap.sums").read_text().splitlines():
        own, totals, magnitude, precision = json.loads(line)
        primes = Encoding(magnitude, precision, 3).field.primes
        for value, total in zip(own, totals, strict=True):
            scaled = round(Fraction(value) * Fraction(2) ** precision)
            if value != total and len(repr(value)) > 12:
                secrets += spellings(value)
            # Small integers are all over any protocol, so counts are left to the large residues.
            secrets += [
                residue.to_bytes(8, "little")
                for p in primes
                if (residue := scaled % int(p)) > 2**40 and residue.bit_count() > 12
            ]
    assert len(secrets) > 1000  # the rows make 720
    assert [secret for secret in secrets if secret in sent] == []

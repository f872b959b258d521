"""Rows are known again under another name, and other rows are not taken for them."""

import numpy as np
import pandas as pd
import pytest

from p2pnode.data import marks
from p2pnode.data.identity import repeated
from p2pnode.data.numbering import repeats
from p2pnode.data.options import ReadOptions
from tests.data.tables import HEADER, people


def frame(rows=400, seed=0):
    return pd.DataFrame(people(rows, seed), columns=HEADER)


def marked(site, folder, name, rows, **options):
    path = folder / f"{name}.parquet"
    rows.to_parquet(path, index=False)
    site.catalog.share(name, str(path), ReadOptions(**options))
    return marks.marks_of(str(folder / "catalog" / "snapshots" / site.catalog.snapshot(name)))


SAME = {
    "shuffled": (lambda rows: rows.sample(frac=1, random_state=0), {}),
    "one in common": (lambda rows: pd.concat([frame(400, 1), rows[:1]]), {}),
    "a few": (lambda rows: rows[:20], {}),
    "columns excluded": (lambda rows: rows, {"exclude": ("age", "income", "city")}),
    "columns dropped": (lambda rows: rows[["age", "sick"]], {}),
    "single precision": (lambda rows: rows[1:].astype({"income": "float32", "change": "float32"}), {}),
    "rounded": (lambda rows: rows[1:].round({"income": 0}), {}),
    "all rounded": (lambda rows: rows.round({"income": 0, "change": 1}), {}),
    "renamed in the file": (lambda rows: rows.set_axis(list("vwxyz"), axis=1)[list("zyxwv")], {}),
    "with an id": (lambda rows: rows.assign(patient=range(len(rows))), {"id": "patient"}),
}


@pytest.mark.parametrize("most", [marks.MAX_MARKS, 256], ids=["whole", "sampled"])
@pytest.mark.parametrize("change", SAME)
def test_the_same_rows_are_found(site, tmp_path, monkeypatch, change, most):
    monkeypatch.setattr(marks, "MAX_MARKS", most)
    changed, options = SAME[change]
    first = marked(site, tmp_path, "first", frame())
    second = marked(site, tmp_path, "second", changed(frame()), **options)
    assert first.may_share_rows(second) and second.may_share_rows(first)


def test_other_rows_are_not(site, tmp_path):
    first = marked(site, tmp_path, "first", frame())
    assert not first.may_share_rows(marked(site, tmp_path, "second", frame(seed=1)))
    unrelated = pd.DataFrame(np.random.default_rng(0).integers(0, 99, (400, 4)), columns=["age", *"xyz"])
    assert not first.may_share_rows(marked(site, tmp_path, "third", unrelated))
    assert first.holds(marked(site, tmp_path, "part", frame()[:50]))
    assert not first.holds(marked(site, tmp_path, "more", frame(401)))


def test_the_rows_of_each_id_are_counted_from_their_identities():
    random = np.random.default_rng(0)
    hashes = random.integers(0, 2**64, 3000, np.uint64)[random.zipf(1.3, 20_000) % 3000]
    ids = hashes.copy()
    for _, places, numbered in repeats([hashes], len(hashes)):
        ids[places] = numbered
    known = repeated(ids)
    found = dict(zip(known.ids.tolist(), known.sizes.tolist(), strict=True))
    assert [found.get(each, 1) for each in ids.tolist()] == pd.Series(hashes).groupby(hashes).transform(
        "size"
    ).tolist()

"""A curious member subtracts the totals that it sees. Naive models give it rows, and ours do not."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from p2pnode.models import groups, modelfile
from p2pnode.models.groups import headcount
from p2pnode.models.sealing import SealingCohort
from p2pnode.models.seam import Release
from p2pnode.models.trees import binned, growing, histograms
from tests.learners.datasets import penguins
from tests.models.helpers import Watched, make_plan, run_plan, to_batch, together

RANGE = {"magnitude": 40, "precision": 44}


def quotients(weights, totals):
    """If a total is one row, this is that row."""
    return totals[np.abs(weights) > 1e-3] / weights[np.abs(weights) > 1e-3, None]


def test_whoever_takes_off_its_own_rows_is_left_with_none_or_five():
    own = np.random.default_rng(0).integers(0, 8, (4, 3000)) * (
        np.random.default_rng(1).random((4, 3000)) < 0.6
    )

    def added(index, cohort):
        what = Release("rows", "")
        cohort = SealingCohort(cohort, [what, *groups.RELEASES], bytes([index]))
        return own[index] * headcount(what, own[index].astype(float), cohort)[1]

    given = np.array(together(4, added))
    others = given.sum(axis=0) - given
    assert ((others == 0) | (others >= 5)).all()
    safe = own.sum(axis=0) - own.max(axis=0) >= 5
    assert (given == np.where(safe | (own >= 5), own, 0)).all() and (given == 1).any()


# k-means


def rows_recovered(views, rows):
    """From single totals, and from the difference of any two: over rounds, clusters and starts."""
    found = set()
    for totals in (np.concatenate(each) for each in zip(*views, strict=True)):
        totals = np.unique(np.vstack([totals, 0 * totals[0]]), axis=0)
        one, other = np.triu_indices(len(totals), 1)
        difference = totals[one] - totals[other]
        guesses = quotients(difference[:, 0], difference[:, 1:])
        distances, nearest = KDTree(rows).query(guesses, distance_upper_bound=1e-4)
        found |= set(nearest[np.isfinite(distances)])
    return len(found)


def naive_kmeans(x, cohort):
    centres = np.random.default_rng(0).normal(size=(5, x.shape[1]))
    for _ in range(15):
        members = np.eye(5)[np.square(x[:, None] - centres).sum(axis=2).argmin(axis=1)]
        joint = cohort.sum("totals", members.T @ np.column_stack([np.ones(len(x)), x]), **RANGE)
        centres = joint[:, 1:] / np.maximum(joint[:, :1], 1)


def test_successive_cluster_totals_give_no_penguin(data):
    frames = [frame.iloc[:, 1:5].dropna() for frame in penguins(data)]
    plan = make_plan(frames[0], "kmeans", holdout=False, params={"n_clusters": 5, "n_init": 2})
    for seed in range(2):
        ours = Watched(3)
        file = modelfile.load(run_plan(plan, frames, meeting=ours, seed=seed).document)
        x = [file.preprocessing.transform(to_batch(frame)).x for frame in frames]
        views = [[np.delete(each, 1, axis=1) for each in view] for view in ours.views("totals of clusters")]
        assert len(views) > 20
        assert rows_recovered(views, np.vstack(x[1:])) == 0

    naive = Watched(3)
    together(3, lambda index, cohort: naive_kmeans(x[index], cohort), meeting=naive)
    assert rows_recovered(naive.views("totals"), np.vstack(x[1:])) >= 3


# Trees. The requester asks for a tiny learning rate, so that every tree's gradients are the labels.


def every_row_once(lasting, level, random):
    return np.ones(lasting.shape, bool), np.ones(lasting.shape)


def unmerged(own, bins):
    return own


def histograms_seen(monkeypatch, frames, params):
    """Each cell that a member saw, with its place; and the bins of each feature."""
    seen, found, meeting = [], {}, Watched(len(frames))
    real_find_offers = growing._find_offers

    def find_offers(training, *arguments):
        if training.cohort._cohort.index == 0:
            rounds = arguments[-1].items()
            found["trees"] = np.array([number for number, each in rounds for _ in each.trees[0].wanted])
        real_find_offers(training, *arguments)

    def recorded(own, slots, cohort):
        joint = histograms.joint_cells(own, slots, cohort)
        if cohort._cohort.index == 0 and len(joint.slot):
            found["bins"], others = slots.bins, joint.totals - meeting.own[-1][:, joint.slot]
            node, feature = np.divmod(slots.histogram[joint.slot], len(slots.bins.sizes))
            low = slots.bins.starts[feature] + slots.low[joint.slot]
            place = {
                "tree": found["trees"][node],
                "sum": len(seen),
                "node": node,
                "feature": feature,
                "low": low,
            }
            values = dict(
                zip(("g", "w", "others_g", "others_w"), [*joint.totals[1:], *others[1:]], strict=True)
            )
            seen.append(pd.DataFrame(place | values))
        return joint

    with monkeypatch.context() as patch:
        patch.setattr(growing, "_find_offers", find_offers)
        patch.setattr(growing, "joint_cells", recorded)
        params = {"learning_rate": 1e-15, "min_samples_leaf": 5} | params
        run_plan(
            make_plan(frames[0], "boosted-trees", "y", holdout=False, params=params), frames, meeting=meeting
        )
    return pd.concat(seen, ignore_index=True), found["bins"]


def subtractions(cells):
    """By the way in which it is found, each guess at a label."""
    one, other = np.triu_indices(len(cells), 1)
    w, g = (cells[name].to_numpy() for name in ("w", "g"))
    close = np.abs(np.abs(w[one] - w[other]) - 1.3) < 0.7  # the weight of one row
    one, other = one[close], other[close]
    same = {name: cells[name].to_numpy()[one] == cells[name].to_numpy()[other] for name in cells}
    ways = {
        "parent and child": same["tree"] & ~same["sum"] & same["feature"],
        "features": same["sum"] & same["node"] & ~same["feature"],
        "trees": ~same["tree"] & same["feature"],
    }
    guesses = {way: (g[one] - g[other])[chosen] / (w[one] - w[other])[chosen] for way, chosen in ways.items()}
    for way, prefix in (("one cell", ""), ("own rows", "others_")):
        guesses[way] = quotients(cells[f"{prefix}w"].to_numpy(), cells[[f"{prefix}g"]].to_numpy())[:, 0]
    rests = []  # the leading cells of a root, less those of both its children
    for _, own in cells.groupby(["tree", "feature"]):
        nodes = [each[["w", "g"]].to_numpy().cumsum(axis=0) for _, each in own.groupby(["sum", "node"])]
        rests.append((nodes[0][:, None, None] - nodes[1][:, None] - nodes[2]).reshape(-1, 2))
    guesses["siblings"] = quotients(np.vstack(rests)[:, 0], np.vstack(rests)[:, 1:])[:, 0]
    return guesses


def labels_recovered(cells, y):
    gradients = ((y.mean() - y) / y.std())[:, None]
    return {
        way: int((KDTree(guesses[:, None]).query(gradients)[0] < 1e-10).sum())
        for way, guesses in subtractions(cells).items()
    }


def test_no_subtraction_of_histograms_gives_a_label(monkeypatch):
    random = np.random.default_rng(0)
    a = random.normal(size=300)
    frame = pd.DataFrame({"a": a, "twin": a + random.normal(0, 0.02, 300), "b": random.normal(size=300)})
    frame["y"] = y = frame["b"].to_numpy() + a + random.normal(size=300)
    frames, params = [frame[:200], frame[200:250], frame[250:]], {"max_iter": 6, "max_leaf_nodes": 7}

    # The member gets more digits than it really would, so that no guess hits a label by chance.
    monkeypatch.setattr(histograms, "_GRADIENTS", RANGE)
    cells, _ = histograms_seen(monkeypatch, frames, params)
    assert not any(labels_recovered(cells, y).values())
    assert cells["w"].min() > 5 * 0.65 and not cells["others_w"].between(1e-3, 5 * 0.65).any()

    # Cells of 5 rows are not enough; and without them, a cell can be a row.
    monkeypatch.setattr(binned, "fresh_sample", every_row_once)
    merged = labels_recovered(histograms_seen(monkeypatch, frames, params)[0], y)
    monkeypatch.setattr(histograms, "in_own_cells", unmerged)
    plain = labels_recovered(histograms_seen(monkeypatch, frames, params | {"max_iter": 4})[0], y)
    print(f"of {len(y)} labels, cells of 5 rows give {merged}, and plain bins {plain}")
    assert merged["one cell"] == merged["own rows"] == 0 < sum(merged.values())
    assert min(plain.values()) >= 3


def test_averaging_over_trees_does_not_undo_the_sampling(monkeypatch):
    """Two columns agree but for one row in each of 100 levels, and the member knows which rows those are."""
    levels, random = 100, np.random.default_rng(0)
    town = np.repeat([f"t{at:03}" for at in range(levels)], 21)
    frame = pd.DataFrame({"a": town, "b": town, "y": random.integers(0, 2, len(town))})
    frame.loc[::21, "b"] = "zz"
    frames = [frame[at::3] for at in range(3)]

    def accuracy():
        cells, bins = histograms_seen(monkeypatch, frames, {"max_iter": 60, "max_leaf_nodes": 2})
        means = cells.groupby("low")["g"].mean()
        a, b = (means[bins.starts[at] + np.argsort(bins.levels[at])[:levels]].to_numpy() for at in (0, 1))
        return np.mean((a - b < 0) == frame["y"][::21])

    ours = accuracy()
    monkeypatch.setattr(binned, "lasting_sample", lambda shape, _: np.full(shape, 255, np.uint8))
    only_fresh = accuracy()
    print(f"labels guessed: {ours:.2f}; with fresh sampling alone: {only_fresh:.2f}")
    assert ours < 0.75 and only_fresh > 0.95

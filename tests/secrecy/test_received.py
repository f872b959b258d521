"""Each recovery is tried on all that one member receives in a default job, and again with its guard off."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from p2pnode.models import ranking
from p2pnode.models.kmeans import search
from p2pnode.models.neural import blurring
from p2pnode.models.preprocessing import joint_counts, naming
from p2pnode.models.solvers import sealed
from p2pnode.models.solvers.objective import Objective
from p2pnode.models.trees import binning, histograms
from p2pnode.mpc.sealed import Sealer
from tests.secrecy.member import LABELS, default_job, few, sites_of
from tests.secrecy.networks import by_crossings

LINEAR = ["linear", "ridge", "lasso", "elastic-net", "logistic", "poisson", "gamma", "cox"]


@pytest.fixture(
    params=[
        *((name, 400) for name in LABELS),
        *(pytest.param((name, None), marks=pytest.mark.soak) for name in ("adult", "cnsim")),
    ],
    ids=lambda each: f"{each[0]}-{each[1] or 'whole'}",
)
def table(request, data):
    name, rows = request.param
    return sites_of(data, name, rows), name


def spy(patch, owner, name):
    """Collects each call's first argument and its result, and changes neither."""
    calls, real = [], getattr(owner, name)

    def watched(first, *rest):
        calls.append((first, found := real(first, *rest)))
        return found

    patch.setattr(owner, name, watched)
    return calls


def derivatives_received(table, model, patch, **options):
    """How many entries of the true joint gradients and Hessians are among the numbers received or opened."""
    opened, parts, own_means = spy(patch, Sealer, "open"), {}, Objective.own_means

    def watched(objective, theta, with_hessian):
        own = own_means(objective, theta, with_hessian)
        parts.setdefault((theta.tobytes(), with_hessian), {})[id(objective.cohort)] = own[1:]
        return own

    patch.setattr(Objective, "own_means", watched)
    job = default_job(*table, model, **options)
    sums = [each.value for each in job.run.released if each.operation == "sum"]
    seen = np.sort(np.abs(np.concatenate([*map(np.ravel, sums), *(value.ravel() for _, value in opened)])))
    true = np.abs(np.concatenate([sum(each.values()) for each in parts.values()]))
    true = true[(true > 1e-5) & (np.abs(true - 1) > 1e-6)]  # a standardised column's 1 is no secret
    return int((seen.searchsorted(true * (1 - 1e-11)) < seen.searchsorted(true * (1 + 1e-11))).sum())


def in_bands(job):
    return few(rows for rows, *_ in job.less_own("positives and scores"))


@pytest.mark.parametrize("model", LINEAR)
def test_no_cell_of_a_gradient_or_hessian_is_received(table, model, monkeypatch):
    """A Hessian's cells are two-way tables, and enough gradients give the Hessian."""
    assert derivatives_received(table, model, monkeypatch) == 0
    monkeypatch.setattr(sealed, "MAX_PARAMETERS", 0)
    assert derivatives_received(table, model, monkeypatch, solver="newton") > 20


def test_no_band_of_scores_holds_a_few_partner_rows(table, monkeypatch):
    assert in_bands(default_job(*table, "logistic")) == 0
    monkeypatch.setattr(ranking, "in_own_runs", lambda own, cut: own)
    small = [each[:150] for each in table[0]], table[1]
    assert in_bands(default_job(*small, "logistic")) > 0


def test_naming_levels_gives_no_small_count_and_no_tag_of_one(data, monkeypatch):
    frames = sites_of(data, "adult", 300)
    guesses = {
        "native-country": tuple(pd.concat(sites_of(data, "adult", None))["native-country"].dropna().unique())
    }

    def learnt():
        with monkeypatch.context() as patch:
            calls = spy(patch, joint_counts, "_exposed")
            default_job(frames, "adult", "stats", levels=guesses)
        own = [frames[0][name].isna().sum() for name in ("workclass", "occupation")], len(frames[0])
        counts = next(
            each
            for each, _ in calls
            if ([each[n].own[-1] for n in ("workclass", "occupation")], sum(each["age"].own)) == own
        )
        small = tagged = 0
        for name in frames[0].select_dtypes(exclude="number"):
            count = counts[name]
            small += few([np.subtract(count.joint, count.own)[:-2]])
            for level, sites in zip(count.spellings.values(), count.holders, strict=False):
                tagged += sites > sum((each[name] == level).sum() >= 5 for each in frames)
        return small, tagged

    assert learnt() == (0, 0)
    monkeypatch.setattr(naming, "sealing", lambda cohort: None)
    monkeypatch.setattr(joint_counts, "_COMMON", 0)
    assert min(learnt()) > 10


def from_trees(job):
    """Ranges of a few partner rows in the search for edges; such cells; and the labels that cells give."""
    cells = job.less_own("gradients in cells")
    rows, gradient, hessian = cells[0]
    one, share = rows == 1, job.theirs.y.mean()
    labels = np.abs(gradient[one] / hessian[one])  # of the first tree: 1 / p or 1 / (1 - p)
    told = np.isclose(labels, 1 / share, rtol=0.3) | np.isclose(labels, 1 / (1 - share), rtol=0.3)
    return few(job.less_own("trial bin edges")), few(each[0] for each in cells), int(told.sum())


def test_trees_show_no_range_or_cell_of_a_few_partner_rows(table, monkeypatch):
    job = default_job(*table, "boosted-trees")
    assert from_trees(job) == (0, 0, 0) and in_bands(job) == 0

    def every_value(columns, secret, rows):
        return {at: np.sort(rows.x[:, at]) for at in columns}

    monkeypatch.setattr(binning, "FLOOR", 1)
    monkeypatch.setattr(binning, "_stand_ins", every_value)
    monkeypatch.setattr(histograms, "in_own_cells", lambda own, bins: own)
    small = [each[:400] for each in table[0]], table[1]
    assert min(from_trees(default_job(*small, "boosted-trees", params={"max_iter": 1}))) > 3


def weights_matched(job):
    """In a small cluster, a level that one row has shows its weight. Equal weights put a row together."""
    columns = job.preprocessing.columns()
    mean, std = np.array([[each.mean, each.std] for each in columns]).T
    flags = np.isin(np.round(job.theirs.x * std + mean, 9), (0, 1)).all(axis=0)
    true, found = np.rint(job.theirs.x * std + mean)[:, flags], set()
    for totals in job.less_own("totals of clusters"):
        for total in totals[totals[:, 0] > 0]:
            weights = (total[2:] * std + total[0] * mean)[flags]
            rare = np.flatnonzero((weights > 1e-3) & (weights < min(2, total[0] - 1e-3)))
            for one, other in KDTree(weights[rare, None]).query_pairs(1e-9) if len(rare) else ():
                if len(rows := np.flatnonzero(true[:, rare[one]] * true[:, rare[other]])) == 1:
                    found.add(int(rows[0]))
    return len(found)


def test_clusters_show_no_small_count_and_no_cell_of_one_row(table, monkeypatch):
    job = default_job(*table, "kmeans")
    assert weights_matched(job) == 0
    assert all((each <= len(table[0]) - 1).all() for each in job.less_own("rows nearest each centre"))
    if table[1] == "adult":  # the others have no rare levels
        monkeypatch.setattr(search, "NOISE", 0)
        assert weights_matched(default_job(*table, "kmeans")) > 10


def test_a_network_shows_no_row_as_it_crosses_a_unit(table, monkeypatch):
    job = default_job(*table, "mlp")
    assert by_crossings(job) == 0 and in_bands(job) == 0
    monkeypatch.setattr(blurring, "NOISE", 0)
    creeping = {"learning_rate_init": 1e-6, "local_steps": 1, "max_iter": 100, "n_iter_no_change": 100}
    small = [each[:400] for each in table[0]], table[1]
    assert by_crossings(default_job(*small, "mlp", params=creeping)) > 10

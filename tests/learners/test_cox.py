import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.preprocessing import Table
from p2pnode.models.survival.concordance import pairs
from p2pnode.models.survival.stratum import Stratum
from tests.learners.datasets import lung, split_sites
from tests.models.helpers import train


def survival(sites=3, rows=80):
    """Many ties, and a baseline hazard and a mean that differ by site."""
    random, frames = np.random.default_rng(0), []
    for site in range(sites):
        a, b = random.normal(site, 1, (2, rows))
        time = np.ceil(random.exponential((3 + 4 * site) * np.exp((b - a) / 2)))
        frames.append(pd.DataFrame({"a": a, "b": b, "time": time, "status": 1 * (random.random(rows) < 0.7)}))
    return frames


def stratified(frames, event=1):
    pooled = pd.concat(frames, keys=range(len(frames))).dropna()
    x, site = pooled.drop(columns=["time", "status"]), pooled.index.get_level_values(0)
    return PHReg(pooled["time"], x, 1 * (pooled["status"] == event), strata=np.array(site), ties="efron")


def counted_pairs(risk, time, event):
    outlasts = (time[None] > time[:, None]) | ((time[None] == time[:, None]) & ~event[None])
    comparable = outlasts & event[:, None]
    return np.array([((np.sign(risk[:, None] - risk[None]) + 1) / 2)[comparable].sum(), comparable.sum()])


def test_lung_matches_statsmodels(data):
    frames = lung(data)
    report = train(frames, "cox", "status", time="time", inference=True, jitter=True, batch_rows=17).report
    expected = stratified(frames, event=2).fit(tol=1e-12)
    terms = pd.DataFrame(report["inference"]["terms"])
    assert (report["positive"], report["inference"]["ratio"], report["converged"]) == ("2", "hazard", True)
    for found, wanted in [
        (list(report["coef"].values()), expected.params),
        (list(report["std_error"].values()), expected.bse),
        (terms["p_value"], expected.pvalues),
        (terms["ratio"], np.exp(expected.params)),
        (terms[["ratio_low", "ratio_high"]], np.exp(expected.conf_int())),
        (report["inference"]["aic"], 2 * (5 - expected.llf)),
    ]:
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_heavy_ties_and_a_site_with_no_event(solver):
    frames = survival(4)
    frames[3]["status"] = 0
    report = train(frames, "cox", "status", time="time", solver=solver).report
    np.testing.assert_allclose(list(report["coef"].values()), stratified(frames).fit().params, rtol=1e-6)


def test_the_penalty_is_half_alpha_times_the_squared_standardised_coefficients():
    frames = survival()
    report = train(frames, "cox", "status", time="time", params={"alpha": 30}).report
    coef, std = (np.array(list(report[key].values())) for key in ("coef", "std"))
    np.testing.assert_allclose(stratified(frames).score(coef), 30 * coef * std**2, rtol=1e-6)


def test_joint_concordance_counts_pairs_within_each_site():
    frames, tests = split_sites(survival())
    run = train(frames, "cox", "status", time="time", tests=tests)
    agreeing, comparable = sum(
        counted_pairs(
            run.predict(t)["prediction"].to_numpy(), t["time"].to_numpy(), t["status"].to_numpy() == 1
        )
        for t in tests
    )
    assert run.report["metrics"] == {"concordance": agreeing / comparable, "pairs": comparable}
    assert 0.5 < run.outcomes[0].private["local"]["concordance"] <= 1


@pytest.mark.parametrize("rows", [0, 1, 2, 7, 64, 301])
def test_pairs_with_ties_in_time_and_risk(rows):
    random = np.random.default_rng(rows)
    risk, time, event = *random.integers(0, 9, (2, rows)).astype(float), random.random(rows) < 0.6
    np.testing.assert_array_equal(pairs(risk, time, event), counted_pairs(risk, time, event))


def test_a_wild_trial_step_stays_finite_and_looks_worse():
    (frame,) = survival(1)
    x, time, status = (frame[each].to_numpy(float) for each in (["a", "b"], "time", "status"))
    stratum = Stratum.of(Table(x, status, {"time": time}, 0))
    wild = stratum.totals(np.array([1e3, -1e3]), True)
    assert np.abs(wild).max() < 1e9
    assert wild[0] > stratum.totals(np.zeros(2), False)[0]


def test_no_time_is_summed():
    frames = survival()
    stretched = [frame.assign(time=frame["time"] ** 2 + 1000 * at) for at, frame in enumerate(frames)]
    runs = [train(each, "cox", "status", time="time") for each in (frames, stretched)]
    assert runs[0].document == runs[1].document


def test_bad_input():
    frames = survival()
    with pytest.raises(SiteError, match="'time' is negative in 80 rows"):
        train([*frames[:2], frames[2].assign(time=-frames[2]["time"])], "cox", "status", time="time")
    with pytest.raises(ModelError, match="separated by 'b'"):
        train([frame.assign(b=1 * (frame["time"] < 3)) for frame in frames], "cox", "status", time="time")
    by_site = [frame.assign(b=0.1 * at) for at, frame in enumerate(frames)]
    report = train(by_site, "cox", "status", time="time", features=["a", "b"]).report
    assert report["coef"]["b"] == 0
    assert "'b' is constant" in report["warnings"][0]

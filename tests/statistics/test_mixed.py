"""Random intercepts, against statsmodels' MixedLM and a likelihood that is integrated on a fine grid."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import log_expit, logsumexp
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from tests.statistics.trial import CLINICS, assert_matches, fit, pooled

ROWS = pooled(complete=False)
GROUPS = [("site", "site", CLINICS), ("ward", "group", CLINICS)]


@pytest.mark.parametrize(("name", "groups", "frames"), [*GROUPS, ("ward", "ward", [CLINICS[0]])])
def test_linear_by_reml(name, groups, frames):
    run = fit("linear", f"score ~ arm + age + stage + (1|{name})", frames, batch_rows=70)
    rows = pooled(frames, False)
    expected = smf.mixedlm("score ~ arm + age + stage", rows, groups=groups).fit(
        method="nm", xtol=1e-10, ftol=1e-13
    )
    assert_matches(run.report, expected.fe_params, expected.bse_fe, rel=1e-5)
    assert run.report["variances"] == pytest.approx(
        {name: expected.cov_re.iloc[0, 0], "residual": expected.scale}, rel=1e-5
    )
    assert run.report["groups"] == {name: rows[groups].nunique()}
    assert "df_residual" not in run.report["inference"]  # its tests are normal
    assert not any(owner.confirmed for owner in run.owners) and "w11" not in repr(run.released)
    if name == "site":
        effects = [each.iloc[0] for each in expected.random_effects.values()]
        assert [each.private["site_effect"] for each in run.outcomes] == pytest.approx(effects, rel=1e-4)


@pytest.mark.parametrize(("name", "groups", "frames"), GROUPS)
def test_logistic_by_quadrature(name, groups, frames, monkeypatch):
    monkeypatch.setattr("p2pnode.models.linear.quadrature._BLOCK_ROWS", 128)
    report = fit(
        "logistic", f"ill ~ arm + I(age / 10 - 5) + (1|{name})", frames, against=f"ill ~ arm + (1|{name})"
    ).report
    x = np.column_stack([np.ones(len(ROWS)), ROWS.arm == "T", ROWS.age / 10 - 5])
    grid = np.linspace(-7, 7, 281)
    members, signs = pd.get_dummies(ROWS[groups]).values.T * 1.0, 2 * ROWS.ill.values[:, None] - 1

    def log_likelihood(at):
        logs = members @ log_expit(signs * ((x @ at[:-1])[:, None] + at[-1] * grid)) - grid**2 / 2
        return (logsumexp(logs, axis=1) - logsumexp(-(grid**2) / 2)).sum()

    terms = pd.DataFrame(report["inference"]["terms"])
    found = np.append(terms.estimate, report["variances"][name] ** 0.5)
    covariance = np.linalg.inv(-approx_hess3(found, log_likelihood))
    assert np.abs(covariance @ approx_fprime(found, log_likelihood, centered=True)).max() < 1e-6
    np.testing.assert_allclose(terms.std_error, np.sqrt(covariance.diagonal()[:-1]), rtol=1e-4)
    assert report["inference"]["log_likelihood"] == pytest.approx(log_likelihood(found), rel=1e-9)
    assert report["likelihood_ratio"]["statistic"] == pytest.approx(terms.statistic[2] ** 2, rel=0.1)


@pytest.mark.parametrize(("model", "label"), [("linear", "score"), ("logistic", "ill")])
def test_sites_that_do_not_differ_give_the_plain_fit(model, label):
    frames = [CLINICS[0]] * 3
    report = fit(model, f"{label} ~ age + (1|site)", frames).report
    assert report["variances"]["site"] == 0 and "estimated as 0" in report["warnings"][0]
    assert report["std_error"] == pytest.approx(fit(model, f"{label} ~ age", frames).report["std_error"])


def test_sites_that_lie_far_apart():
    frames = [each.assign(score=each.score + 3000 * at * at) for at, each in enumerate(CLINICS)]
    report = fit("linear", "score ~ 1 + (1|site)", frames).report
    means = [each.score.mean() for each in frames]
    assert (report["intercept"], report["variances"]["site"]) == pytest.approx(
        (np.mean(means), np.var(means, ddof=1)), rel=1e-4
    )

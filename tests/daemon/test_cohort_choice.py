"""Who is in a job, and with which table, on real daemons."""

import math

import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.daemon.tables import LOGISTIC, consortium, save, table

CLINICS = ("ky", "mn", "ms", "ny")
UNASKED = ("--same-owner", "members")  # or each smaller cohort would wait for its owners


def test_the_trial_gives_its_pooled_figures_whatever_was_run_before(sites, data, tmp_path):
    ky, *_ = nodes = sites.add(*CLINICS)
    files = [data / "opt" / f"{name}.csv" for name in CLINICS]
    sites.share_all(files, *UNASKED, name="opt")
    frames = [pd.read_csv(file) for file in files]
    main = ("train", "opt", "--model", "logistic", "--label", "preterm", "--inference", "--features")

    first = ky.json(*main, "arm,age,black")
    assert (first["rows"], first["warnings"]) == (814, [])
    assert math.exp(first["coef"]["arm=T"]) == pytest.approx(0.915289, abs=1e-6)
    assert first["tables"] == dict.fromkeys(CLINICS, "opt")
    fewer = ky.json(*main, "arm,age,black", "--with", "ms,ny")
    assert fewer["rows"] == 567
    assert fewer["warnings"] == ["mn is not in this result: it fits, and --with does not name it."]
    assert ky.json(*main, "arm,age,black")["coef"] == pytest.approx(first["coef"], abs=1e-12)

    assert "'drug' cannot be used" in ky.fails(*main, "arm,age,drug", "--with", "mn,ms")

    pooled = pd.concat(frames, ignore_index=True)
    events = ["Non-live birth", "Elective abortion"]
    known = pooled[pooled.birth.notna()]
    fit = smf.logit("y ~ arm", known.assign(y=1 * known.birth.isin(events))).fit(disp=0)
    composite = ky.json(*main[:5], "birth", *main[6:], "arm", "--positive", ",".join(events))
    assert composite["inference"]["terms"][1]["p_value"] == pytest.approx(fit.pvalues["arm[T.T]"], rel=1e-6)

    treated = [frame[frame.arm == "T"] for frame in frames[:3]]
    sites.share_all(save(tmp_path, treated), *UNASKED, name="opt_T", among=nodes[:3])
    subgroup = ky.json("stats", "opt_T", "--features", "age")
    assert subgroup["rows"] == sum(map(len, treated))
    assert subgroup["tables"] == dict.fromkeys(CLINICS[:3], "opt_T")
    assert subgroup["warnings"][0].startswith("ny is not in this result: it has no table 'opt_T', and 'opt'")


def test_a_table_of_another_name_stands_in_only_if_it_can_be_no_other(sites):
    (a, *_), files = consortium(sites, "abc", *UNASKED)
    (d,) = sites.add("d")
    sites.share_all(files[:1], *UNASKED, name="ward", among=[d])
    sites.level()
    assert "ward" in a.run("stats", "t")
    assert a.result(a.begin(**LOGISTIC))["tables"] == {"a": "t", "b": "t", "c": "t", "d": "ward"}

    sites.share_all(files[1:2], *UNASKED, name="clinic", among=[d])
    sites.level()
    result = a.result(a.begin(**LOGISTIC))
    assert sorted(result["tables"]) == ["a", "b", "c"] and "several with its columns" in result["warnings"][0]
    assert "several with its columns" in a.fails("stats", "t", "--with", "b,d")


def test_a_stand_in_that_may_be_a_subgroup_is_a_warning(sites, tmp_path):
    a, *_, d = nodes = sites.add(*"abcd")
    files = save(tmp_path, [table(seed) for seed in range(4)])
    sites.share_all(files[:3], *UNASKED, name="trial", among=nodes[:3])
    sites.share_all(files[3:], *UNASKED, name="trial_treated", among=[d])
    sites.level()
    assert a.json("stats", "trial")["warnings"] == [
        "d has no table 'trial', and took part with 'trial_treated'."
    ]

    table(3)[["u"]].to_csv(files[3], index=False)
    table(3)[["u", "v", "y"]].to_csv(files[0], index=False)
    sites.share_all(files[3:], name="trial", among=[d])
    sites.share_all(files[:1], name="trial_treated", among=[d])
    sites.level()
    (warning,) = a.json("stats", "trial")["warnings"]
    assert warning.startswith("d is not in this result") and "in its 'trial'" in warning


def test_a_site_that_declined_or_joined_late_is_asked_again(sites, tmp_path):
    (a, *_), _ = consortium(sites, "abc", *UNASKED)
    assert len(a.result(a.begin(**LOGISTIC))["tables"]) == 3
    (d,) = sites.add("d")
    table(7).to_csv(tmp_path / "late.csv", index=False)
    sites.share_all([tmp_path / "late.csv"], among=[d])
    sites.level()

    job = a.begin(**LOGISTIC)
    d.is_asked(job)
    d.run("reject", job)
    result = a.result(job)
    assert sorted(result["tables"]) == ["a", "b", "c"]
    assert result["warnings"][0].startswith("d is not in this result: it declined")

    job = a.begin(**LOGISTIC)
    d.is_asked(job)
    d.approve(job)
    assert sorted(a.result(job)["tables"]) == ["a", "b", "c", "d"]

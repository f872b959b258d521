"""`simulate` gives the pooled fit, and meets the refusals that a real study would."""

import numpy as np
import pandas as pd
import pytest

import p2pnode
from tests.console.study import rows


def test_the_four_hospitals_give_the_known_answer(data):
    names = ("cleveland", "hungarian", "switzerland", "va")
    sites = {name: pd.read_csv(data / "heart" / f"{name}-train.csv") for name in names}
    tests = [pd.read_csv(data / "heart" / f"{name}-test.csv") for name in names]
    result = p2pnode.simulate(sites, test=tests, model="logistic", label="disease")
    assert [result.metrics[key] for key in ("tp", "fp", "tn", "fn")] == [105, 26, 97, 26]
    assert [site["rows"] for site in result.sites] == [len(frame) for frame in sites.values()]
    pooled = pd.concat(tests)
    assert result.estimator().score(pooled, pooled["disease"]) == pytest.approx(202 / 254)


def test_what_owners_would_be_asked_and_what_is_not_offered_become_warnings():
    sites = [pd.DataFrame(rows(seed)).assign(station=f"s{seed}") for seed in range(2)]
    sites[0]["patient_id"] = [f"P{at:04}" for at in range(120)]
    result = p2pnode.simulate(sites, model="ridge", label="visits", features=["age", "station"])
    warnings = "\n".join(result.warnings)
    for words in ("cohort of two", "owner of site 2 would be asked", "'patient_id' is not offered"):
        assert words in warnings


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: {"north": frame, "south": frame[["ill"]]}, "At south: .* has no column 'age'"),
        (
            lambda frame: {"north": frame, "south": frame.assign(ill=frame.ill.where(frame.age > 1e9))},
            "At south",
        ),
        (lambda frame: {"south": frame.assign(age=np.inf)}, "At south: Row 1 of the data frame, column age"),
    ],
)
def test_a_site_that_could_not_take_part_is_named(spoil, message):
    frame = pd.DataFrame(rows(0))[["age", "ill"]]
    with pytest.raises(p2pnode.UserError, match=message):
        p2pnode.simulate(spoil(frame), model="logistic", label="ill")


def test_a_site_of_a_few_rows_takes_part_if_its_owner_agrees():
    frame = pd.DataFrame(rows(0))[["age", "ill"]]
    result = p2pnode.simulate(
        [frame[:60], frame[60:], frame[:9]], model="logistic", label="ill", holdout=False
    )
    assert (
        result["rows"] == 129 and "site 3 would be asked to approve: It has 9 usable" in result.warnings[-1]
    )


def test_one_frame_is_not_a_list_of_sites():
    with pytest.raises(p2pnode.UserError, match="one for each site"):
        p2pnode.simulate(pd.DataFrame(rows(0)), model="stats")

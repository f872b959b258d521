"""What check_plan refuses and normalises, and what loading the models costs."""

import subprocess
import sys

import msgspec
import pytest

from p2pnode.models.analyses.dispatch import check_plan, releases
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Column, Plan

AGE, SEX, Y = Column("age", "numeric"), Column("sex", "category"), Column("y", "numeric")


def plan(**changes):
    return Plan(**{"model": "logistic", "features": (AGE, SEX), "label": Y} | changes)


def many(count):
    return tuple(Column(f"x{at}", "numeric") for at in range(count))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "logistik"}, "Did you mean 'logistic'"),
        ({"params": {"c": 1}}, "Did you mean 'C'"),
        ({"params": {"min_rows": 1}}, "no parameter 'min_rows'"),
        ({"params": {"C": 0}}, "C must be inf or a number at least"),
        ({"params": {"C": float("nan")}}, "C must be"),
        ({"params": {"C": True}}, "C must be"),
        ({"params": {"C": 10**400}}, "C must be"),
        ({"params": {"C": "1,5"}}, "C must be"),
        ({"params": {"max_iter": 2.5}}, "a whole number"),
        ({"params": {"class_weight": "equal"}}, "balanced or none"),
        ({"params": {"penalty": "l1", "l1_ratio": 0.5}}, "Leave out the parameter penalty"),
        ({"params": {"learning_rate": 0.1}}, "belongs to --solver local-gd"),
        ({"label": None}, "needs a label"),
        ({"features": ()}, "no feature"),
        ({"features": (AGE, Column(" Y", "numeric"))}, "named twice"),
        ({"features": many(5001)}, "the limit is 5000"),
        ({"features": many(1000), "solver": "newton"}, "up to 1000"),
        ({"model": "linear", "features": (AGE,), "label": SEX}, "is a category"),
        ({"model": "linear", "positive": ("1",)}, "takes no --positive"),
        ({"exposure": "t"}, "takes no --exposure"),
        ({"time": "t"}, "takes no --time"),
        ({"time": "t", "epsilon": 1.0}, r"takes no --time\. Leave it out\.$"),
        ({"weights": "w", "epsilon": 1.0}, r"takes no --weights\. Leave it out, or --epsilon\.$"),
        ({"by": Column("arm", "category")}, r"takes no --by\. Leave it out\.$"),
        ({"levels": {"sexe": ("f",)}}, "Did you mean 'sex'"),
        ({"levels": {"age": ("1",)}}, "--categorical"),
        ({"levels": {"sex": ("F", " F")}}, "all different"),
        ({"model": "lasso", "inference": True}, "takes no --inference.*linear or logistic"),
        ({"inference": True, "params": {"C": 2}}, "no penalty"),
        ({"inference": True, "params": {"class_weight": "balanced"}}, "Leave out class_weight"),
        ({"inference": True, "solver": "average"}, "needs the pooled fit"),
        ({"model": "stats"}, "takes no --label"),
    ],
)
def test_a_bad_plan_is_refused_in_words(changes, message):
    with pytest.raises(ModelError, match=message):
        check_plan(plan(**changes))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"params": {"max_iter": "1e3", "C": 2, "class_weight": "None"}},
            {"params": {"C": 2.0, "class_weight": None, "max_iter": 1000}},
        ),
        ({"params": {"C": float("inf")}}, {"params": {"C": "inf"}}),
        ({"inference": True}, {"params": {"C": "inf"}, "missing": "drop", "holdout": False}),
        ({"model": "poisson", "inference": True}, {"params": {"alpha": 0.0}}),
        ({"levels": {"SEX": ("m",)}}, {"levels": {"sex": ("m",)}}),
        ({"model": "stats", "label": None}, {"holdout": False}),
    ],
)
def test_a_checked_plan_is_normal_and_survives_the_wire(changes, expected):
    checked = check_plan(plan(**changes))
    assert repr({name: getattr(checked, name) for name in expected}) == repr(expected)
    assert check_plan(msgspec.json.decode(msgspec.json.encode(checked), type=Plan)) == checked


def test_an_owner_is_told_of_the_totals_that_the_solver_shows():
    def told(**changes):
        return " ".join(release.text for release in releases(plan(**changes)))

    assert "Hessian" in told() and "tags" in told()
    assert "parameter changes" in told(solver="local-gd") and "curvature" in told(solver="local-gd")
    assert "correlations" in told(model="stats", label=None)


def test_the_linear_models_import_no_heavy_library():
    code = (
        "import sys; from p2pnode.models.analyses import dispatch; from p2pnode.models import registry;"
        "registry.find('logistic');"
        "print({'scipy', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

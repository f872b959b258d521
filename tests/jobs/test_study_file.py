"""From a study's file to the plan that every site makes of it."""

import pytest
from msgspec.structs import replace

from p2pnode.common.accounting import cost_of
from p2pnode.data.options import Summary
from p2pnode.errors import UserError
from p2pnode.jobs import planning, requests, study_file
from p2pnode.jobs.studies import from_its_file, make_study
from p2pnode.models.analyses import study
from p2pnode.models.errors import ModelError

COLUMNS = {"y": "numeric", "Age": "numeric", "arm": "category", "stage": "category"}
ORDERS = {"arm": ["T", "C"], "stage": ["II", "I"]}
TABLE = planning.KnownTable(Summary(name="t", rows=0, test_rows=0, columns=COLUMNS, orders=ORDERS))
TRAIN = '[[analysis]]\nname = "fit"\ncommand = "train"\nmodel = "logistic"\nlabel = "y"\n'
STATS = '[[analysis]]\nname = "one"\ncommand = "stats"\nfeatures = "age"\n'


def checked(body):
    plan, faults = make_study(f'table = "t"\n{body}', {}, TABLE)
    assert not faults
    return study.check(plan).plan


def test_keys_and_values_are_taken_as_in_python_or_as_typed():
    typed = (
        'features = "age, arm"\nno-holdout = true\nparam = ["tol=1e-9"]\ngrid = "C=0.1,1"\nlevels = "arm=C,T"'
    )
    plain = (
        'features = ["age", "arm"]\nholdout = false\nparams = {tol = 1e-9}\ngrid = {C = [0.1, 1]}\n'
        'levels = {arm = ["C", "T"]}'
    )
    one, other = (checked(TRAIN + each).by_name["fit"] for each in (typed, plain))
    assert one == other and (one.holdout, one.cv, one.grid) == (False, 5, {"C": (0.1, 1.0)})


def test_a_file_from_windows_is_the_same_study():
    text = f'table = "t"\n{TRAIN}'
    assert study_file.parse("\ufeff" + text.replace("\n", "\r\n")) == study_file.parse(text)


def test_a_subgroup_lies_within_the_studys_filter():
    plan = checked(f'where = "age > 1 or y == 1"\n{STATS}where = "age < 9 or y == 0"').by_name["one"]
    clauses = [each.subject for each in plan.query.filter]
    assert len(clauses) == 2 and all(" or " in each for each in clauses)


@pytest.mark.parametrize("epsilon", [0.3, 1, 4, 7.77])
def test_the_studys_epsilon_is_for_all_its_analyses_together(epsilon):
    assert 0.999 * cost_of(epsilon) < checked(f"epsilon = {epsilon}\n{TRAIN}{STATS}").cost <= cost_of(epsilon)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[[analysis]\n", "not valid TOML.*line 2"),
        ('[analysis]\nname = "a"', r"\[\[analysis\]\]"),
        ('with = "a"\n' + TRAIN, "Give --with to `p2pnode study`"),
        ('where = "age > 0"\n' + STATS + 'where = "y > 0) or (y <= 0"', "brackets"),
        (TRAIN + "infrence = true\n" + STATS.replace("age", "agee"), "(?s)'infrence'.*'agee'"),
        (TRAIN + TRAIN, "Analysis 2 needs a short name of its own"),
        (TRAIN.replace("fit", "../x"), "needs a short name"),
        (
            TRAIN + "infrence = true\n" + STATS + "time = 'y'",
            "(?s)'fit'.*mean 'inference'.*'one'.*no option 'time'",
        ),
        (TRAIN + "holdout = false\nno-holdout = true", "twice"),
        (TRAIN + "inference = 'yes'", "cannot take"),
        (TRAIN + "where = 2027-01-01 00:00:00\ncv = 1.5", "number of folds"),
        (TRAIN + "epsilon = 1\n" + STATS, "wholly private or wholly exact"),
        (TRAIN.replace('"train"', '"study"'), "needs a command"),
        ('[[analysis]]\nname = "e"\ncommand = "evaluate"\nmodel = "fit"\n' + TRAIN, "must come after 'fit'"),
    ],
)
def test_mistakes_are_named(body, message):
    with pytest.raises(UserError, match=message):
        raise UserError("\n".join(make_study(f'table = "t"\n{body}', {}, TABLE)[1]))


def test_a_site_makes_the_same_plan_and_learns_no_order_that_is_not_used():
    plan = checked(TRAIN + 'features = "arm,age"')
    assert study.check(from_its_file(plan, "t")).plan == plan
    assert b"II" not in requests.salt_plan(plan)[32:]


def test_a_requester_cannot_run_other_analyses_than_its_file_has():
    plan = checked(TRAIN)
    other = replace(plan, study=replace(plan.study, analyses=checked(TRAIN + 'where = "age > 9"').by_name))
    assert study.check(from_its_file(other, "t")).plan != other

    salted = requests.salt_plan(plan)
    request = requests.request_for(plan, "t", salted)
    assert requests.requested_plan(salted, request) == plan
    for lie in ({"study": bytes(32)}, {"analyst": True}, {"cost": 1}):
        with pytest.raises(ModelError, match="not the one that its request describes"):
            requests.requested_plan(salted, replace(request, **lie))
    with pytest.raises(ModelError, match="one site alone"):
        requests.requested_plan(salted, replace(request, minimum=1))

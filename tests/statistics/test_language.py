"""The two parsers: what they mean, how they refuse, and that no text breaks them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from p2pnode.models.errors import ModelError
from p2pnode.models.language.expressions import parse_filter
from p2pnode.models.language.formulas import name_of, parse_formula
from p2pnode.models.language.values import evaluate
from tests.models.helpers import kind_of, to_batch, train
from tests.statistics.trial import CLINICS, pooled

ROWS = CLINICS[0].assign(
    **{"odd name": CLINICS[0].kids, "stage": CLINICS[0].stage.mask(CLINICS[0].kids == 3)}
)
KINDS = {name: kind_of(ROWS[name]) for name in ROWS}
BATCH = to_batch(ROWS)

numbers = st.sampled_from(
    ["age", "bmi", "`odd name`", "age - bmi * 2", "-kids", "(age + 1) / 2", "kids ** 2"]
)
comparisons = st.one_of(
    st.tuples(
        numbers,
        st.sampled_from(["==", "!=", "<", "<=", ">", ">="]),
        st.sampled_from(["1", "25.5", "-2", "kids"]),
    ),
    st.tuples(st.just("stage"), st.sampled_from(["==", "!="]), st.sampled_from(["'II'", '"IV"'])),
    st.tuples(
        st.just("stage"), st.sampled_from(["in", "not in"]), st.sampled_from(["('I', 'III')", "['II']"])
    ),
    st.tuples(st.just("kids"), st.sampled_from(["in", "not in"]), st.just("(0, 2,)")),
    st.tuples(st.sampled_from(["bmi", "stage"]), st.just("is missing")),
    st.just(("40 <= age < 60",)),
).map(" ".join)
filters = st.recursive(
    comparisons,
    lambda inner: st.one_of(
        inner.map("not ({})".format),
        st.tuples(inner, st.sampled_from(["and", "or"]), inner).map(" ".join),
        inner.map("({})".format),
    ),
    max_leaves=6,
)
WORDS = (
    "age bmi arm stage site ill `odd`name` nope 0 1 4 2.5 1e999 'T' \" ( ( ) ) [ ] , ~ + - * / : ^ ** | . "
    "== != < = & ! "
    "and or not in is missing true log sqrt I C rcs offset Surv __import__ \\ \x00 \u202e 日本"
)
soup = st.lists(st.sampled_from(WORDS.split(" ")), max_size=12).map(" ".join)


@st.composite
def damaged(draw, texts):
    text = draw(texts)
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(st.sampled_from(["", *WORDS.split(" ")])) + text[at + draw(st.integers(0, 3)) :]


@settings(max_examples=300)
@given(filters)
def test_a_filter_keeps_the_rows_that_pandas_does(text):
    tree = parse_filter(text, KINDS)
    expected = ROWS.eval(text.replace(" is missing", ".isna()"), engine="python")
    assert evaluate(tree, BATCH.columns.__getitem__).tolist() == expected.tolist()
    assert parse_filter(str(tree), KINDS) == tree


@settings(max_examples=1500)
@given(st.one_of(soup, damaged(filters), st.text(max_size=20)))
def test_any_filter_is_refused_with_a_caret_or_can_be_evaluated(text):
    try:
        tree = parse_filter(text, KINDS)
    except ModelError as error:
        assert str(error).endswith("^") and all(line.isprintable() for line in str(error).split("\n"))
    else:
        for clause in tree.clauses:
            assert evaluate(parse_filter(str(clause), KINDS), BATCH.columns.__getitem__).shape == (len(ROWS),)


FORMULAS = [
    "ill ~ arm * (age + stage) - arm:stage + rcs(bmi, 20, 25, 30) + offset(log(years)) + (1|ward)",
    "Surv(days, died == 1) ~ 0 + C(kids):I(age^2 / 10) + . + site",
]


@settings(max_examples=1500)
@given(st.one_of(soup, soup.map("ill ~ {}".format), damaged(st.sampled_from(FORMULAS))))
def test_any_formula_is_refused_with_a_caret_or_can_be_evaluated(text):
    try:
        formula = parse_formula(text, KINDS)
    except ModelError as error:
        assert str(error).endswith("^")
    else:
        for node in (
            each.node.parts[0] if each.node.op == "C" else each.node for each in formula.variables()
        ):
            assert node.op == "column" or evaluate(node, BATCH.columns.__getitem__).shape == (len(ROWS),)


@pytest.mark.parametrize(
    ("marked", "why"),
    [
        ("→agee >= 18", "Did you mean 'age'"),
        ("age →= 18", "write =="),
        ("arm == →T", "in quotes"),
        ("arm == →'T", "never closed"),
        ("age > →'old'", "no quotes"),
        ("arm →< 'T'", "only be compared with a level"),
        ("age > 18 →| bmi > 1", "write 'or'"),
        ("→odd name > 1", "backticks"),
        ("stage == '日本' and →age", "a comparison is needed"),
        ("→__import__('os') > 1", "no function"),
        ("ill ~ age→^2", "within I"),
        ("ill →age", "'~' is missing"),
        ("ill ~ log(→arm)", "a number is needed"),
        ("ill ~ rcs(age, →60, 45, 30)", "rising order"),
        ("ill ~ age + (→age|site)", "only an intercept"),
        ("ill ~ age - →bmi", "is not in the model"),
        ("ill ~ arm + →ill", "cannot also be a term"),
    ],
)
def test_a_mistake_is_pointed_at(marked, why):
    with pytest.raises(ModelError, match=why) as raised:
        (parse_formula if marked.startswith("ill") else parse_filter)(marked.replace("→", ""), KINDS)
    assert str(raised.value).split("\n")[-1] == " " * (2 + marked.index("→") + 2 * ("日本" in marked)) + "^"


@pytest.mark.parametrize(
    "text",
    [
        "(" * 1500 + "age > 1" + ")" * 1500,
        "not " * 900 + "age > 1",
        "-" * 3000 + "age > 1",
        "age" + "+1" * 1500 + " > 1",
        "age" + "^1" * 1500 + " > 1",
        "age > 1 or " * 900 + "age > 1",
        "ill ~ " + "(" * 1500 + "age" + ")" * 1500,
        "ill ~ " + "*".join(f"I(age+{at})" for at in range(40)),
        "ill ~ .*.*.*.",
    ],
    ids=lambda text: text[:12],
)
def test_size_and_depth_are_bounded(text):
    with pytest.raises(ModelError, match=r"nested over|the limit is|factors at most|over 500 terms"):
        (parse_formula if text.startswith("ill") else parse_filter)(text, KINDS)


def test_terms_expand_as_in_r():
    formula = parse_formula("ILL ~ (Arm + stage) * age - stage:age + age:arm - 1", KINDS)
    assert (list(map(name_of, formula.terms)), formula.intercept) == (
        ["arm", "stage", "age", "arm:age"],
        False,
    )


def test_rows_left_out_are_counted_by_their_first_cause():
    rows, where = pooled(complete=False), "age >= 45 and (arm == 'T' or kids in (0, 1))"
    report = train(CLINICS, "linear", "score", features=["bmi"], where=where, inference=True).report
    old, kept = rows.query("age >= 45"), rows.query(where)
    assert report["left_out_by"] == {
        "that fail age >= 45": len(rows) - len(old),
        "that fail arm == 'T' or kids in (0, 1)": len(old) - len(kept),
        "with no value in 'bmi'": kept.bmi.isna().sum(),
    }
    assert report["coef"]["bmi"] == pytest.approx(np.polyfit(kept.dropna().bmi, kept.dropna().score, 1)[0])
    assert not report["warnings"]


def test_a_misspelt_level_is_a_warning():
    (warning,) = train(CLINICS, "stats", features=["age"], where="stage != 'IIII'").report["warnings"]
    assert "stage == 'IIII'" in warning


def test_a_clause_that_a_few_rows_fail_is_put_to_their_owner():
    row = CLINICS[2].iloc[0]
    run = train(
        CLINICS, "stats", features=["age"], where=f"not (years == {float(row.years)!r} and ill == {row.ill})"
    )
    assert [bool(owner.confirmed) for owner in run.owners] == [False, False, True, False]
    assert run.report["rows"] == len(pd.concat(CLINICS)) - 1

"""The form's texts as a job's options."""

from collections import defaultdict

import pytest

from p2pnode.console import fields
from p2pnode.errors import UserError
from p2pnode.text import joined_names


def read(**typed):
    return fields.read(defaultdict(str, {"table": "t", "model": "logistic", "label": "y"} | typed))


def test_a_zero_is_not_an_empty_field():
    assert read(threshold="")["study"] == {"model": "logistic", "label": "y"}
    assert read(threshold="0")["study"]["threshold"] == 0
    assert read(min_parties="0")["partners"].min_parties == 0
    with pytest.raises(UserError, match="seconds above 0"):
        read(deadline="0")


def test_a_level_may_hold_any_mark():
    levels = ["I; mild", 'the "other"', "a,b", "x=1"]
    typed = f"stage={joined_names(levels)}; sex = f, m;"
    assert read(levels=typed)["study"]["levels"] == {"stage": levels, "sex": ["f", "m"]}
    with pytest.raises(UserError, match="“Levels” as in sex=f,m"):
        read(levels="sex")


def test_a_filter_may_be_typed_in_the_quotes_of_its_hint():
    assert read(where='"age >= 18"')["study"]["where"] == "age >= 18"
    assert read(where='"T" == arm or arm == "C"')["study"]["where"] == '"T" == arm or arm == "C"'

"""Nodes of different job protocols leave each other out, and say why."""

import pytest
from msgspec.structs import replace

from p2pnode.jobs.candidates import foreseen
from p2pnode.jobs.protocol import PROTOCOL, on_chain
from p2pnode.jobs.requests import request_for, requested_plan, salt_plan
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Column, Plan
from tests.chain.market import Market


def plan(model):
    return Plan(model=model, features=(Column("x", "numeric"),), label=Column("y", "category"))


@pytest.mark.parametrize(
    ("model", "theirs", "reason"),
    [
        ("logistic", on_chain("logistic"), ""),
        ("logistic", "logistic", "offered its table from an older p2pnode, and must upgrade to take part"),
        ("sgd", "sgd", "offered its table from an older p2pnode, and must upgrade to take part"),
        ("sgd", on_chain("logistic"), "does not have the model sgd"),
        ("logistic", f"logistic@{PROTOCOL + 1}", "runs a newer p2pnode, so this node must be upgraded"),
    ],
)
def test_matching_goes_by_the_protocol(model, theirs, reason):
    market = Market("ab")
    market.offer("b", models=(theirs,))
    (candidate,) = foreseen(market.state, request_for(plan(model), "t", b""), market.ids["a"], 9)
    assert candidate.left_out.startswith(reason) and bool(candidate.left_out) == bool(reason)
    assert "@" not in candidate.left_out


def test_a_job_from_before_an_upgrade_is_not_taken_up():
    salted = salt_plan(plan("logistic"))
    request = request_for(plan("logistic"), "t", salted)
    assert requested_plan(salted, request) == plan("logistic")
    with pytest.raises(ModelError, match="Ask for it again"):
        requested_plan(salted, replace(request, model="logistic"))

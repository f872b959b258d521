"""What an owner approves is all that can leave."""

import sys

import pytest

from p2pnode.models import registry
from p2pnode.models.analyses import dispatch
from p2pnode.models.errors import ModelError
from tests.learners.datasets import FEATURES, cut, mixed
from tests.learners.plugins import DECLARED, add_mean
from tests.learners.trained import CASES, trained
from tests.models.helpers import Meeting, make_plan, train

WHOLE = mixed()
FRAMES = cut(WHOLE, WHOLE["stamp"], 3)


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    registry._plugins.cache_clear()
    yield lambda declared: add_mean(tmp_path, "mean", declared)
    registry._plugins.cache_clear()
    sys.modules.pop("mean", None)


def told(model, label, **options):
    return dispatch.releases(dispatch.check_plan(make_plan(WHOLE, model, label, FEATURES, **options)))


@pytest.mark.parametrize("declared", [DECLARED, '["The joint total of the label."]'])
def test_a_declared_release_leaves(install, declared):
    install(declared)
    run = train(FRAMES, "mean", "amount", features=FEATURES)
    assert run.predict(WHOLE)["prediction"][0] == pytest.approx(WHOLE["amount"].mean())
    assert "label total" in [each.what for each in run.released]
    unchecked = any("Anything else" in release.text for release in told("mean", "amount"))
    assert unchecked == (declared != DECLARED)


@pytest.mark.parametrize(
    "declared", ["[]", '[Release("other", "Another total.")]', '[Release("label total", "Names.", "union")]']
)
def test_any_other_is_withheld(install, declared):
    install(declared)
    meeting = Meeting(3)
    with pytest.raises(ModelError, match="did not declare the sum of 'label total'"):
        train(FRAMES, "mean", "amount", features=FEATURES, meeting=meeting)
    assert "label total" not in [each.what for each in meeting.released]


@pytest.mark.parametrize("case", CASES)
def test_a_built_in_model_names_each_release_and_few_besides(case):
    model, label, options = CASES[case]
    sites = len(trained(case).outcomes)
    declared = {release.name for release in told(model, label, **options) if release.is_for(sites)}
    used = {each.what for each in trained(case).released}
    assert used <= declared
    assert len(declared - used) <= 9  # scores of the other task, and checks that these rows did not need

"""Several analyses as one job. They run in order, and one that fails leaves the others standing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from p2pnode.models import draws
from p2pnode.models.analyses import dispatch
from p2pnode.models.analyses.analysis import CheckedPlan, Outcome
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.options import COMMANDS
from p2pnode.models.plan import Plan, within
from p2pnode.models.releases import EARLIER
from p2pnode.models.rows import count_rows
from p2pnode.models.seam import THIS_JOB, Cohort, Floats, Owner, Release, Site

SiteFor = Callable[[int], Site]  # with the rows of the analysis at this place

READY = Release("sites that cannot run an analysis", "For each analysis, how many sites cannot run it.")
FAILURES = Release("why an analysis failed", "Why an analysis failed, as far as joint totals tell.", "union")
FIGURES = Release("the figures", "The result itself, so that all sign the same digits.", "agree")

_FAILURES_TELL = (
    f"{THIS_JOB}several analyses cannot run on this site's values, and which ones would tell of those values."
)


def check(plan: Plan) -> CheckedPlan:
    """Of a study or of one analysis. It names all that is wrong with a study at once."""
    if plan.study is None:
        plan = dispatch.check_plan(plan)

        return CheckedPlan(
            plan,
            (*dispatch.releases(plan), *_own_releases(plan)),
            tuple(dispatch.risks(plan)),
            dispatch.values(plan),
            dispatch.planned_rounds(plan),
        )
    checked: dict[str, Plan] = {}
    faults = []
    for name, each in plan.study.analyses.items():
        try:
            if not each.evaluated or not each.evaluated.analysis:
                checked[name] = dispatch.check_plan(each)
            elif each.evaluated.analysis in checked:  # else that one's fault is named
                checked[name] = dispatch.check_plan(_scoring(each, checked[each.evaluated.analysis]))
        except ModelError as error:
            faults.append(within(name, error))
    if faults:
        raise ModelError("\n".join(faults))
    releases = [each for one in checked.values() for each in dispatch.releases(one)]
    risks = [each for one in checked.values() for each in dispatch.risks(one)]
    return CheckedPlan(
        replace(plan, study=replace(plan.study, analyses=checked)),
        tuple(dict.fromkeys([*releases, *_own_releases(plan)])),
        tuple(dict.fromkeys(risks)),
        max(map(dispatch.values, checked.values()), default=0),
    )


def _own_releases(plan: Plan) -> Iterator[Release]:
    """Those of the job, beside those of its analyses."""
    if plan.study:
        yield from (READY, FAILURES)
    if plan.signs_figures:
        yield FIGURES
    if plan.one_owner:
        yield EARLIER


def _scoring(plan: Plan, fitting: Plan) -> Plan:
    # With these come the models, which `stats` needs none of.
    from p2pnode.models.analyses.scored_model import reading
    from p2pnode.models.analyses.thresholds import inherited

    if fitting.model in COMMANDS:
        raise ModelError(f"`{fitting.model}` gives no model to score.")

    plain = [each for each in (*fitting.features, fitting.label) if each]
    inputs, label = fitting.inputs if fitting.formula else plain, fitting.label
    plan = inherited(plan, fitting.threshold)
    return reading(plan, fitting.model, fitting.parsed, inputs, label.name if label else None, fitting)


def rehearse(plan: Plan, site_for: SiteFor) -> None:
    """Refuse what this site's own rows already show to be a mistake."""
    if faults := _faults(plan, site_for):
        raise SiteError("\n".join(faults))


def _faults(plan: Plan, site_for: SiteFor) -> list[str]:
    faults = []
    for at, (name, each) in enumerate(plan.by_name.items()):
        try:
            if each.needs_rehearsal:
                dispatch.rehearse(each, site_for(at))
        except SiteError as error:
            faults.append(within(name, error))
    return faults


def vet(plan: Plan, site: Site) -> None:
    """Refuse a value that one analysis cannot take, while the others can still start without this site."""
    if plan.study is None and plan.epsilon is None:
        dispatch.vet(plan, site)


def foresee(plan: Plan, site_for: SiteFor) -> list[str]:
    found = (dispatch.foresee(each, site_for(at)) for at, each in enumerate(plan.analyses))
    return list(dict.fromkeys(risk for risks in found for risk in risks)) + _telling_failures(plan, site_for)


def _telling_failures(plan: Plan, site_for: SiteFor) -> list[str]:
    """Many formulas such as log(x + 1), log(x + 2) and so on would place this site's least value."""
    return [_FAILURES_TELL] if plan.study and len(_faults(plan, site_for)) > 1 else []


def run(plan: Plan, site_for: SiteFor, cohort: Cohort) -> dict[str, Outcome]:
    """By name. One that failed has no document, and its report has an `error`."""
    outcomes: dict[str, Outcome] = {}
    for risk in _telling_failures(plan, site_for):
        site_for(0).owner.confirm(risk)
    for at, (name, each) in enumerate(plan.by_name.items()):
        site = site_for(at)
        owner = _Staged(
            site.owner, f"Analysis {at + 1} of {len(plan.analyses)}, {name}", at / len(plan.analyses)
        )
        owner.stage("")
        site = replace(site, secret=draws.key(site.secret, "analysis", at), owner=owner)
        outcomes[name] = _attempt(_with_model(each, outcomes), site, _Together(cohort))
    return outcomes


def compare(plan: Plan, site_for: SiteFor, outcomes: Mapping[str, Outcome]) -> dict[str, dict[str, Any]]:
    """Each analysis's private figures, completed."""
    return {
        name: dispatch.compare(_with_model(each, outcomes), site_for(at), outcomes[name])
        for at, (name, each) in enumerate(plan.by_name.items())
    }


def agreed(report: dict[str, Any], cohort: Cohort) -> dict[str, Any]:
    """With one member's digits, since CPUs differ in their last bits. What is not finite becomes None."""
    plain = msgspec.json.decode(msgspec.json.encode(report))
    own = np.array(list(_floats(plain)), np.float64)
    values = cohort.agree(FIGURES, own, lambda theirs: np.allclose(theirs, own, rtol=1e-9, atol=1e-12))
    found: dict[str, Any] = _with_floats(plain, iter(values.tolist()))
    return found


def _with_model(plan: Plan, earlier: Mapping[str, Outcome]) -> Plan:
    if not (plan.evaluated and plan.evaluated.analysis):
        return plan
    file = earlier[plan.evaluated.analysis].document.decode()
    return replace(plan, evaluated=replace(plan.evaluated, file=file))


def _attempt(plan: Plan, site: Site, cohort: "_Together") -> Outcome:
    if plan.evaluated and not plan.evaluated.file:
        return _failed(plan, f"The analysis {plan.evaluated.analysis!r} gave no model to score.", "")
    try:
        if plan.epsilon is None and not count_rows(site.rows.train) + count_rows(site.rows.test):
            raise SiteError("This site has no usable row for it.")
        return dispatch.run(plan, site, cohort)
    except ModelError as error:
        if not cohort.has_begun:
            reason, own = cohort.begin(able=False), str(error)
        elif isinstance(error, SiteError):  # the others are in the midst of a sum, and cannot be told
            raise
        else:
            reason, own = str(error), error.private
    return _failed(plan, " ".join(cohort.inner.union(FAILURES, {reason: [""]})), own)


def _failed(plan: Plan, reason: str, note: str) -> Outcome:
    report = {"model": plan.model, "error": reason, "warnings": []}
    return Outcome(b"", report, {"notes": [note] if note else []})


@dataclass
class _Together:
    """Before the first sum, each site says whether it can go on. By then it has checked its own rows."""

    inner: Cohort
    has_begun: bool = False
    _unable: int = field(default=0, init=False)

    @property
    def size(self) -> int:
        return self.inner.size

    def begin(self, able: bool) -> str:
        """Why the analysis cannot run, if so."""
        if not self.has_begun:
            self.has_begun = True
            self._unable = int(self.inner.sum(READY, np.array([1.0 - able]), magnitude=1, precision=0)[0])
        if not self._unable:
            return ""
        sites = "One site" if self._unable == 1 else f"{self._unable} sites"
        cause = "such as no usable rows or a value that the model cannot take"
        return f"{sites} could not run it, for a cause {cause}. Each such owner can see why."

    def sum(self, what: Release | str, values: Floats, *, magnitude: int, precision: int) -> Floats:
        return self._ready().sum(what, values, magnitude=magnitude, precision=precision)

    def agree(self, what: Release | str, own: Floats, accept: Callable[[Floats], bool]) -> Floats:
        return self._ready().agree(what, own, accept)

    def union(self, what: Release | str, names: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return self._ready().union(what, names)

    def _ready(self) -> Cohort:
        if reason := self.begin(able=True):
            raise ModelError(reason)
        return self.inner


@dataclass(frozen=True)
class _Staged:
    inner: Owner
    name: str
    done: float  # of the study

    def standardised(self) -> None:
        self.inner.standardised()

    def progress(self, round_number: int, change: float) -> None:
        self.inner.progress(round_number, change)

    def reached(self, point: dict[str, float]) -> None:
        self.inner.reached(point)

    def stage(self, name: str, done: float | None = None) -> None:
        self.inner.stage(f"{self.name}: {name}" if name else self.name, self.done)

    def confirm(self, risk: str) -> None:
        self.inner.confirm(risk)


def _floats(value: object) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _floats(each)


def _with_floats(value: Any, floats: Iterator[float]) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(each, floats) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_floats(each, floats) for each in value]
    return next(floats) if isinstance(value, float) else value

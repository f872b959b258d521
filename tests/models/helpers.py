"""An in-memory cohort, and a way to run a plan on data frames."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from p2pnode.models import modelfile
from p2pnode.models.analyses import dispatch
from p2pnode.models.plan import Column, Plan
from p2pnode.models.rows import LocalRows
from p2pnode.models.seam import Batch, Categories, Site, SiteRows


@dataclass
class Opened:
    """One joint result, as every member sees it."""

    operation: str
    what: str
    value: object


class Meeting:
    """What the members of a threaded cohort share."""

    def __init__(self, size):
        self.size = size
        self.released = []
        self.slots = [None] * size
        self.barrier = threading.Barrier(size, action=self._combine)

    def _combine(self):
        calls = {slot[0] for slot in self.slots}
        assert len(calls) == 1, f"the members are out of step: {calls}"
        (operation, what, *_), given = calls.pop(), [slot[1] for slot in self.slots]
        if operation == "sum":
            # Compensated, so that the total is as good as exact and is rounded once.
            value, lost = given[0], 0.0
            for term in given[1:]:
                total = value + term
                part = total - value
                value, lost = total, lost + ((value - (total - part)) + (term - part))
            value = value + lost
        elif operation == "agree":
            value = given[0]
        else:
            keys = sorted({key for names in given for key in names})
            value = {key: sorted({name for names in given for name in names.get(key, ())}) for key in keys}
        self.released.append(Opened(operation, what, value))


class Watched(Meeting):
    """Also keeps what the first member put into each sum."""

    def __init__(self, size):
        super().__init__(size)
        self.own = []

    def _combine(self):
        self.own.append(self.slots[0][1])
        super()._combine()

    def views(self, what):
        """Each joint total, and the same less the first member's own part."""
        seen = zip(self.released, self.own, strict=True)
        return [(each.value, each.value - own) for each, own in seen if what in each.what]


class Member:
    """One member's view of a Meeting. `jitter` changes the last bits of what it sums or proposes."""

    def __init__(self, meeting, index, jitter=False):
        self.meeting, self.index, self.size, self.jitter = meeting, index, meeting.size, jitter

    def _meet(self, call, value):
        self.meeting.slots[self.index] = (call, value)
        self.meeting.barrier.wait(timeout=170)
        return self.meeting.released[-1].value

    def sum(self, what, values, *, magnitude, precision):
        values = np.asarray(values, dtype=np.float64)
        if self.jitter:
            values = np.where(values == np.round(values), values, values * (1 + self.index * 2.0**-52))
        assert (np.abs(values) < 2.0**magnitude).all(), f"{what}: out of range"
        rounded = np.ldexp(np.rint(np.ldexp(values, precision)), -precision)
        return np.array(self._meet(("sum", str(what), values.shape, magnitude, precision), rounded))

    def agree(self, what, own, accept):
        own = np.asarray(own, dtype=np.float64)
        if self.jitter:
            own = own * (1 + self.index * 2.0**-52)
        value = np.array(self._meet(("agree", what, own.shape), own))
        assert accept(value), f"{what}: not accepted"
        return value

    def union(self, what, names):
        return {key: list(found) for key, found in self._meet(("union", what), names).items()}


@dataclass
class RecordingOwner:
    """Accepts every risk, and notes how many results had been released by then."""

    released: list
    standardised_calls: int = 0
    rounds: list = field(default_factory=list)
    stages: list = field(default_factory=list)
    confirmed: list = field(default_factory=list)

    def standardised(self):
        self.standardised_calls += 1

    def progress(self, round_number, change):
        self.rounds.append((round_number, change))

    def reached(self, point):
        self.point = point

    def stage(self, name, done=None):
        self.stages.append(name)

    def confirm(self, risk):
        self.confirmed.append((risk, len(self.released)))


def together(size, work, jitter=False, meeting=None):
    """Call `work(index, cohort)` for each member at once. Gives their results, or the first failure."""
    meeting = meeting or Meeting(size)

    def member(index):
        try:
            return work(index, Member(meeting, index, jitter))
        except BaseException:
            meeting.barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(member, index) for index in range(size)]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
    return [future.result() for future in futures]


def kind_of(series):
    return "numeric" if pd.api.types.is_numeric_dtype(series) else "category"


def to_batch(frame, kinds=None, index=0):
    columns = {}
    for name, kind in (kinds or {name: kind_of(frame[name]) for name in frame}).items():
        if kind == "numeric":
            columns[name] = frame[name].to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            codes, names = pd.factorize(frame[name])
            columns[name] = Categories(codes.astype(np.int32), [str(level) for level in names])
    folds = frame["(fold)"].to_numpy(np.uint8) if "(fold)" in frame else None
    return Batch(columns, len(frame), index, folds=folds)


def to_rows(frame, kinds=None, batch_rows=4096):
    starts = range(0, max(len(frame), 1), batch_rows)
    batches = [to_batch(frame.iloc[at : at + batch_rows], kinds, index) for index, at in enumerate(starts)]
    return LocalRows(lambda: iter(batches))


def make_plan(frame, model, label=None, features=None, **options):
    """A plan for a frame's columns, as `train` would make it."""
    named = {role: options[role] for role in ("by", "cluster") if role in options}
    targets = {"(fold)", label, *named.values(), *map(options.get, ("exposure", "time", "weights"))}
    names = features or [name for name in frame if name not in targets and model != "survival"]
    columns = {name: Column(name, kind_of(frame[name])) for name in frame}
    return Plan(
        model=model,
        features=tuple(map(columns.get, names)),
        features_named=features is not None,
        label=columns.get(label),
        inputs=tuple(columns.values()),
        **options | {role: columns[name] for role, name in named.items()},
    )


@dataclass
class Run:
    outcomes: list
    owners: list
    released: list

    @property
    def report(self):
        return self.outcomes[0].report

    @property
    def document(self):
        return self.outcomes[0].document

    def predict(self, frame):
        loaded = modelfile.load(self.document)
        return pd.DataFrame(loaded.predict(to_batch(frame, loaded.kinds)))


def analyse(plan, site, cohort):
    if plan.inputs or plan.by:  # as for an owner who is asked
        dispatch.foresee(plan, site)
    outcome = dispatch.run(plan, site, cohort)
    return replace(outcome, private=dispatch.compare(plan, site, outcome))


def passes(frame, plan):
    """The plan's filter, by pandas."""
    kept = pd.Series(True, frame.index)
    for each in plan.query.filter:
        if each.test == "holds":
            kept &= frame.eval(each.subject.replace(" is missing", ".isna()"))
        else:
            kept &= frame[each.subject].notna() & (each.test == "present" or frame[each.subject] != 0)
    return kept


def site_rows(plan, train, test, batch_rows=4096):
    """As the plan's filter divides them."""
    kinds = {column.name: column.kind for column in plan.query.columns}
    sides = [(each, passes(each, plan)) for each in (train, test)]
    used = [to_rows(each[kept], kinds, batch_rows) for each, kept in sides]
    return SiteRows(*used, [to_rows(each[~kept], kinds, batch_rows) for each, kept in sides])


def run_plan(plan, frames, tests=None, *, jitter=False, batch_rows=4096, meeting=None, seed=0, thresholds=()):
    """Run a plan with one frame for each site, and check that all end with the same file and report."""
    plan = dispatch.check_plan(plan)
    meeting = meeting or Meeting(len(frames))
    owners = [RecordingOwner(meeting.released) for _ in frames]
    sites = []
    for index, frame in enumerate(frames):
        rows = site_rows(plan, frame, tests[index] if tests and plan.holdout else frame.iloc[:0], batch_rows)
        sites.append(Site(rows, bytes([index, seed]) * 16, owners[index], f"s{index}", thresholds))
    outcomes = together(
        len(frames), lambda index, cohort: analyse(plan, sites[index], cohort), jitter, meeting
    )
    assert all(outcome.document == outcomes[0].document for outcome in outcomes)
    assert all(outcome.report == outcomes[0].report for outcome in outcomes)
    return Run(outcomes, owners, meeting.released)


def train(frames, model, label=None, *, tests=None, jitter=False, batch_rows=4096, meeting=None, **options):
    """`train(frames, "logistic", "y", tests=frames, params={"C": 2})`. No `tests` means no holdout."""
    plan = make_plan(frames[0], model, label, **{"holdout": tests is not None} | options)
    return run_plan(plan, frames, tests, jitter=jitter, batch_rows=batch_rows, meeting=meeting)


def heart(data):
    """The four hospitals' training frames, and their test frames."""
    sites = ("cleveland", "hungarian", "switzerland", "va")
    return tuple(
        [pd.read_csv(data / "heart" / f"{site}-{part}.csv") for site in sites] for part in ("train", "test")
    )

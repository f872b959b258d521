"""What a job's own process runs. It alone loads models and rows; it has no key, socket or database."""

import importlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from resource import RLIM_INFINITY, RLIMIT_CPU, RLIMIT_DATA, getrlimit, setrlimit
from typing import Any

import numpy as np

from p2pnode import memory
from p2pnode.child import parent
from p2pnode.data.access import OpenTable
from p2pnode.data.snapshots.selection import RowSource, Selection
from p2pnode.jobs import work
from p2pnode.jobs.own import Own
from p2pnode.models import rows
from p2pnode.models.analyses import dispatch, study
from p2pnode.models.analyses.analysis import CheckedPlan, Declaration, Outcome
from p2pnode.models.plan import Plan
from p2pnode.models.seam import Floats, Release, Site

memory.tune_allocator()

_open: list[OpenTable] = []  # the last one, so that a cluster loads a job's rows once


def limit(memory_bytes: int, seconds: int) -> None:
    """For the job that takes this process. Past its time the system ends it."""
    for kind, most in ((RLIMIT_DATA, memory_bytes), (RLIMIT_CPU, math.ceil(time.process_time()) + seconds)):
        hard = getrlimit(kind)[1]
        with suppress(ValueError, OSError):  # macOS may refuse the limit on memory
            setrlimit(kind, (most if hard == RLIM_INFINITY else min(most, hard), hard))
    rows.keep_within(memory_bytes // 4)


def load_models() -> None:
    """What the commonest jobs import."""
    for model in ("logistic", "linear"):
        dispatch.declaration(model)
    importlib.import_module("p2pnode.models.modelfile")


def declaration(name: str, private: bool) -> Declaration:
    return dispatch.declaration(name, private)


def check(plan: Plan) -> CheckedPlan:
    return study.check(plan)


def measure(source: RowSource) -> Selection:
    return _table(source).measure(source)


def folds(source: RowSource) -> list[int]:
    return list(_table(source).folds(source).tolist())


def rehearse(plan: Plan, own: Own) -> None:
    study.rehearse(plan, partial(_site, own))


def vet(plan: Plan, own: Own) -> None:
    study.vet(plan, _site(own, 0))


def foresee(plan: Plan, own: Own) -> list[str]:
    return study.foresee(plan, partial(_site, own))


def run(plan: Plan, own: Own, size: int, tables: dict[str, str]) -> Outcome:
    return work.run(plan, partial(_site, own), _Daemon(size), tables)


def compare(plan: Plan, own: Own, outcome: Outcome) -> dict[str, Any]:
    return work.compare(plan, partial(_site, own), outcome)


def close_table() -> None:
    if _open:
        _open.pop().close()


def _site(own: Own, analysis: int) -> Site:
    source = own.sources[analysis]
    return Site(
        _table(source).rows(source),
        own.secret,
        _Daemon(1),
        own.name,
        own.thresholds,
        own.one_owner,
        own.earlier,
    )


def _table(source: RowSource) -> OpenTable:
    if _open and not _open[0].serves(source):
        close_table()
    if not _open:
        _open.append(OpenTable(source))
    return _open[0]


class _Daemon:
    """The cohort and the owner, as the daemon's `Computation` stands for them."""

    def __init__(self, size: int) -> None:
        self.size = size

    def sum(self, what: Release | str, values: Floats, *, magnitude: int, precision: int) -> Floats:
        values = np.asarray(values, np.float64)
        return parent().call("sum", np.ndarray, str(what), values, int(magnitude), int(precision))

    def agree(self, what: Release | str, own: Floats, accept: Callable[[Floats], bool]) -> Floats:
        return parent().call("agree", np.ndarray, str(what), np.asarray(own, np.float64), host=_Judge(accept))

    def union(self, what: Release | str, names: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        texts = {str(key): list(map(str, each)) for key, each in names.items()}
        return parent().call("union", dict[str, list[str]], str(what), texts)

    def standardised(self) -> None:
        parent().notify("standardised")

    def progress(self, round_number: int, change: float) -> None:
        parent().notify("progress", int(round_number), float(change))

    def reached(self, point: dict[str, float]) -> None:
        parent().notify("reached", point)

    def stage(self, name: str, done: float | None = None) -> None:
        parent().notify("stage", name, done)

    def confirm(self, risk: str) -> None:
        parent().call("confirm", type(None), risk)


class _Judge:
    def __init__(self, accept: Callable[[Floats], bool]) -> None:
        self._accept = accept

    def accept(self, value: Floats) -> bool:
        return bool(self._accept(value))

"""A finished job or simulation: its figures, its summary table and its fitted estimator."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from p2pnode.common.names import counted
from p2pnode.files import check_replaceable, write_whole
from p2pnode.notebook.display import SummaryTable, cell_html
from p2pnode.report import terms
from p2pnode.report.markup import h
from p2pnode.report.parts import figure
from p2pnode.report.private import own_view
from p2pnode.report.results import data_facts, findings, heading, scores
from p2pnode.text import printable

if TYPE_CHECKING:
    from p2pnode.models.export.estimator import JointEstimator


def _estimator(document: bytes) -> "JointEstimator":
    from p2pnode.models.export.estimator import (
        load_estimator,  # and with it scikit-learn, which takes a second
    )

    return load_estimator(document)


def load(path: str | os.PathLike[str]) -> "JointEstimator":
    """A model file as a fitted scikit-learn estimator, which takes raw rows. It needs no daemon."""
    return _estimator(Path(path).expanduser().read_bytes())


@dataclass(frozen=True, repr=False)
class Result:
    values: Mapping[str, Any]  # all that `p2pnode result --json` prints; also as result["coef"]
    document: bytes  # the model file
    sites: Sequence[Mapping[str, Any]]  # private figures: this site's or, in a simulation, every site's

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    @property
    def job(self) -> str:
        """Empty for a simulation."""
        return str(self.values["job"])

    @property
    def members(self) -> list[str]:
        return list(self.values["members"])

    @property
    def metrics(self) -> dict[str, Any]:
        return dict(self.values.get("metrics", {}))

    @property
    def warnings(self) -> list[str]:
        return list(self.values["warnings"])

    def estimator(self) -> "JointEstimator":
        """The model as a fitted scikit-learn estimator, which takes raw rows."""
        return _estimator(self.document)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, for `load`, `predict` and `verify`."""
        file = Path(path).expanduser()
        check_replaceable(file, "model file", b"{")
        write_whole(file, self.document)

    def summary(self) -> SummaryTable:
        """The coefficients, clusters or importances; for `stats`, the columns and levels; else the scores."""
        if self["model"] == "stats":
            numbers, levels = terms.numeric_columns(self.values), terms.levels(self.values)
            keys = dict.fromkeys(key for row in levels[:1] + numbers[:1] for key in row)
            return SummaryTable([keys | row for row in numbers + levels])
        rows = [{key: row[key] for key in row if key != "std"} for row in terms.terms(self.values)]
        rows += terms.clusters(self.values) + terms.importances(self.values)
        return SummaryTable(
            rows or [{"metric": key, "value": value} for key, value in scores(self.metrics).items()]
        )

    def __repr__(self) -> str:
        size = f"{self['rows']:,} rows at {counted(len(self.members), 'site')}"
        lines = [
            f"{heading(self['model'], self.values.get('label'))}, on {size}",
            ", ".join(f"{key} {figure(value)}" for key, value in scores(self.metrics).items()),
            *(f"Warning: {warning}" for warning in self.warnings),
        ]
        return "\n".join(printable(line) for line in lines if line)

    def _repr_html_(self) -> str:
        title = h("h1", heading(self["model"], self.values.get("label")))
        return cell_html(title, data_facts(self.values), findings(self.values, own_view(self["private"])))

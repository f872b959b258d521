"""A finished job or simulation: its figures, its summary table and its fitted estimator."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from p2pnode.files import check_replaceable, write_whole
from p2pnode.jobs.options import texts
from p2pnode.models.options import Values
from p2pnode.models.results.presentation import present
from p2pnode.notebook.display import SummaryTable, cell_html
from p2pnode.report.markup import h
from p2pnode.report.pages import draw_result
from p2pnode.report.spreadsheet import save_tables
from p2pnode.report.terminal import result_text

if TYPE_CHECKING:
    from p2pnode.models.export.estimator import JointEstimator


def _estimator(document: bytes, allow_unknown: Values) -> "JointEstimator":
    # With it comes scikit-learn, which takes a second.
    from p2pnode.models.export.estimator import load_estimator

    return load_estimator(document, tuple(texts(allow_unknown)))


def load(path: str | os.PathLike[str], *, allow_unknown: Values = ()) -> "JointEstimator":
    """A model file as a fitted scikit-learn estimator, which takes raw rows. It needs no daemon.

    It refuses rows in which a column has no known value at all, unless `allow_unknown` names that column.
    """
    return _estimator(Path(path).expanduser().read_bytes(), allow_unknown)


@dataclass(frozen=True, repr=False)
class Result:
    values: Mapping[str, Any]  # all that `p2pnode result --json` prints; also as result["coef"]
    document: bytes  # the model file
    sites: Sequence[Mapping[str, Any]]  # private figures: this site's or, in a simulation, every site's
    analyses: Mapping[str, "Result"] = field(default_factory=dict)  # of a study, but for any that failed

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

    def estimator(self, *, allow_unknown: Values = ()) -> "JointEstimator":
        """The model as a fitted scikit-learn estimator, which takes raw rows."""
        return _estimator(self.document, allow_unknown)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, for `load`, `predict` and `verify`."""
        file = Path(path).expanduser()
        check_replaceable(file, "model file", b"{")
        write_whole(file, self.document)

    def to_csv(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Save each table as a file in a new folder."""
        return save_tables(self.values, Path(folder).expanduser())

    def summary(self) -> SummaryTable:
        """The coefficients, clusters or importances; for `stats`, the columns and levels; else the scores."""
        return SummaryTable(present(self.values).summary)

    def __repr__(self) -> str:
        return result_text(self.values)

    def _repr_html_(self) -> str:
        shown = present(self.values)
        return cell_html(h("h1", shown.title), draw_result(shown))

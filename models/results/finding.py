"""A finding is the type of some keys of a result: an analysis writes them, and it says how they are shown."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import msgspec
from msgspec import Struct

from p2pnode.models.results.blocks import Cell, Section

_TITLES = {
    "mlp": "MLP",
    "kmeans": "K-means",
    "auc": "AUC",
    "brier": "Brier score",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "rss": "RSS",
    "tss": "TSS",
}


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A result holds a finding if it has the fields that have no default."""

    @classmethod
    def within(cls, values: Mapping[str, Any]) -> Self | None:
        try:
            return msgspec.convert(values, cls)
        except msgspec.ValidationError:  # also if a plug-in means something else by these keys
            return None

    def facts(self) -> Iterable[tuple[str, Cell]]:
        """Lines on the data, which head every view."""
        return ()

    def sections(self) -> Iterable[Section]:
        return ()

    def summary(self) -> list[dict[str, Any]]:
        """Its main table at full precision, for a program."""
        return []


def values_of(finding: Struct) -> dict[str, Any]:
    return dict(msgspec.to_builtins(finding))


def title_of(key: str) -> str:
    return _TITLES.get(key, key.replace("_", " ").capitalize())

"""The keyword arguments of the Python API: the commands' options, as Python values."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from p2pnode.data.options import ReadOptions
from p2pnode.jobs.options import PartnerOptions, check_names, converted, pairs, texts
from p2pnode.models.options import EvaluateOptions, StatsOptions, SurvivalOptions, TrainOptions, Values


class ShareOptions(TypedDict, total=False):
    exclude: Values
    keep: Values
    categorical: Values
    verbatim: Values
    numeric: Values
    rename: Mapping[str, str]
    recode: Mapping[str, Mapping[Any, object]]
    na: Mapping[str, Values]
    id: str
    holdout: Literal["fifth", "last"]
    holdout_by: str
    # For files alone
    columns: Values
    header: bool
    row_names: bool
    skip_rows: int
    encoding: str
    separator: str
    decimal: Literal[".", ",", ""]
    sheet: str
    follow: bool
    dask: str


class StatsRequest(StatsOptions, PartnerOptions, total=False):
    pass


class SurvivalRequest(SurvivalOptions, PartnerOptions, total=False):
    pass


class EvaluateRequest(EvaluateOptions, PartnerOptions, total=False):
    pass


class TrainRequest(TrainOptions, PartnerOptions, total=False):
    pass


_LISTS = ("exclude", "keep", "categorical", "verbatim", "numeric", "columns")


def reading_options(options: Mapping[str, Any]) -> ReadOptions:
    check_names(options, ShareOptions.__annotations__)
    given = {
        name: texts(value) if name in _LISTS else value
        for name, value in options.items()
        if value is not None
    }
    if "rename" in given:
        given["rename"] = [f"{old}={new}" for old, new in pairs("rename", given["rename"])]
    if "na" in given:
        given["na"] = [
            f"{name}={value}" for name, values in pairs("na", given["na"]) for value in texts(values)
        ]
    if "recode" in given:
        given["recode"] = [
            f"{name}:{old}={'' if new is None else new}"
            for name, changes in pairs("recode", given["recode"])
            for old, new in pairs("recode", changes)
        ]
    reading: ReadOptions = converted(given, ReadOptions)
    return reading

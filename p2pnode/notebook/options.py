"""The keyword arguments of the Python API: the commands' options, as Python values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

import msgspec
from msgspec import Struct

from p2pnode.common.names import suggestion
from p2pnode.data.options import ReadOptions
from p2pnode.errors import UserError
from p2pnode.jobs.options import Partners, Study
from p2pnode.models.plan import Solver

S = TypeVar("S", bound=Struct)

Values = Iterable[object] | str | float  # one value, or several


class ShareOptions(TypedDict, total=False):
    exclude: Values
    keep: Values
    categorical: Values
    rename: Mapping[str, str]
    recode: Mapping[str, Mapping[Any, object]]
    na: Mapping[str, Values]
    id: str
    holdout: Literal["fifth", "last"]
    holdout_by: str
    # For files alone
    columns: Values
    header: bool
    skip_rows: int
    encoding: str
    separator: str
    decimal: Literal[".", ",", ""]
    sheet: str
    follow: bool
    dask: str


class ColumnOptions(TypedDict, total=False):
    features: Values
    levels: Mapping[str, Values]
    missing: Literal["impute", "drop"]


class StudyOptions(ColumnOptions, total=False):
    label: str
    positive: Values
    exposure: str
    time: str
    solver: Solver
    params: Mapping[str, bool | float | str | Sequence[int] | None]
    holdout: bool
    inference: bool


class PartnerOptions(TypedDict, total=False):
    partners: Values
    parties: int
    min_parties: int
    deadline: float
    wait: bool
    local: bool


class StatsOptions(ColumnOptions, PartnerOptions, total=False):
    pass


class TrainOptions(StudyOptions, PartnerOptions, total=False):
    pass


def texts(values: Values) -> list[str]:
    return (
        [str(values)] if isinstance(values, str) or not isinstance(values, Iterable) else [*map(str, values)]
    )


def _given(options: Mapping[str, Any], known: type, lists: Sequence[str]) -> dict[str, Any]:
    for name in options.keys() - known.__annotations__.keys():
        raise UserError(f"There is no option '{name}' here. {suggestion(name, known.__annotations__)}")
    return {
        name: texts(value) if name in lists else value for name, value in options.items() if value is not None
    }


def _pairs(name: str, value: object) -> Iterable[tuple[Any, Any]]:
    if not isinstance(value, Mapping):
        raise UserError(f"The option '{name}' takes a dictionary, not {value!r}.")
    return value.items()


def _checked(given: Mapping[str, Any], kind: type[S]) -> S:
    try:
        plain = msgspec.to_builtins(given, enc_hook=lambda value: value.tolist())  # NumPy's numbers
        return msgspec.convert(plain, kind)
    except (msgspec.ValidationError, AttributeError) as error:
        raise UserError(f"An option has a value that it cannot take: {error}.") from None


def read_options(options: Mapping[str, Any]) -> ReadOptions:
    given = _given(options, ShareOptions, ("exclude", "keep", "categorical", "columns"))
    if "rename" in given:
        given["rename"] = [f"{old}={new}" for old, new in _pairs("rename", given["rename"])]
    if "na" in given:
        given["na"] = [
            f"{name}={value}" for name, values in _pairs("na", given["na"]) for value in texts(values)
        ]
    if "recode" in given:
        given["recode"] = [
            f"{name}:{old}={'' if new is None else new}"
            for name, changes in _pairs("recode", given["recode"])
            for old, new in _pairs("recode", changes)
        ]
    return _checked(given, ReadOptions)


def job_options(model: str, options: Mapping[str, Any], known: type) -> tuple[Study, Partners]:
    given = _given(options, known, ("features", "positive", "partners"))
    given["levels"] = {name: texts(values) for name, values in _pairs("levels", given.get("levels", {}))}
    given["named"] = given.pop("partners", ())
    partners = {name: given.pop(name) for name in Partners.__struct_fields__ if name in given}
    return _checked(given | {"model": model}, Study), _checked(partners, Partners)

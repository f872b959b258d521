"""Whom an analyst asks, and how the values given for any option become those of a plan."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta, Struct

from p2pnode.common.accounting import MAX_EPSILON, MIN_EPSILON
from p2pnode.common.names import suggestion
from p2pnode.errors import UserError
from p2pnode.models.options import FIRST_TERM, Option, Values, declared
from p2pnode.models.plan import Parameter

MAX_SECONDS = 1e9


class PartnerOptions(TypedDict, total=False):
    parties: Annotated[
        int,
        Option(
            "count",
            "Sites",
            "Sites, this one included if it has the table. Default: all that fit, and at least 3.",
        ),
    ]
    partners: Annotated[Values, Option("members", "Partners", "These partners and no others.", flag="--with")]
    min_parties: Annotated[
        int, Option("count", "Fewest sites", "Go on with as few sites as this, this one included.")
    ]
    deadline: Annotated[
        float,
        Option(
            "seconds",
            "Deadline",
            "Seconds to wait for a partner to come, answer or return. Then go on without it, or fail.",
        ),
    ]
    wait: Annotated[bool, Option("flag", "Wait", "Keep the request open until enough partners have come.")]
    same_owner: Annotated[
        bool,
        Option(
            "flag", "One owner", "For an analyst: the sites are all one owner's devices, as is this node."
        ),
    ]
    local: Annotated[bool, Option("flag", "Local", "This site alone.")]


class NoOptions(TypedDict):
    """A study has its options in its file."""


class Partners(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    named: tuple[str, ...] = ()
    parties: int | None = None
    min_parties: int | None = None
    deadline: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None
    wait: bool = False
    same_owner: bool = False
    local: bool = False


def texts(values: Values) -> list[str]:
    return (
        [str(values)] if isinstance(values, str) or not isinstance(values, Iterable) else [*map(str, values)]
    )


def pairs(name: str, value: object) -> Iterable[tuple[Any, Any]]:
    if not isinstance(value, Mapping):
        raise UserError(f"The option '{name}' takes a dictionary, not {value!r}.")
    return value.items()


def assignments(given: Iterable[str]) -> dict[str, str]:
    """From texts such as C=0.1."""
    found = {}
    for text in given:
        key, equals, value = text.partition("=")
        if not (key.strip() and equals):
            raise UserError(f"Write it as NAME=VALUE, not '{text}'.")
        found[key.strip()] = value.strip()
    return found


def converted(value: object, kind: Any, name: str = "") -> Any:
    try:
        plain = msgspec.to_builtins(value, enc_hook=lambda number: number.tolist())  # NumPy's
        return msgspec.convert(plain, kind)
    except (msgspec.ValidationError, AttributeError) as error:
        subject = f"The option '{name}'" if name else "An option"
        raise UserError(f"{subject} has a value that it cannot take: {error}.") from None


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise UserError(f"There is no option '{name}' here. {suggestion(name, known)}")


def read_options(given: Mapping[str, Any], known: Mapping[str, Option]) -> dict[str, Any]:
    """The options that have a value, each in its plain form. Reading them again changes nothing."""
    check_names(given, known)
    return {name: _read(name, known[name], value) for name, value in given.items() if value is not None}


def split_options(given: Mapping[str, Any], options: type) -> tuple[dict[str, Any], Partners]:
    """An analysis's own options, and those that choose its partners."""
    own = read_options(given, declared(options) | declared(PartnerOptions))
    partners = {name: own.pop(name) for name in declared(PartnerOptions) if name in own}
    partners["named"] = partners.pop("partners", ())
    return own, converted(partners, Partners)


def _read(name: str, option: Option, value: Any) -> Any:
    match option.shape:
        case "columns" | "values" | "members":
            if not (items := texts(value)) and option.shape != "values":  # else it would mean all of them
                raise UserError(f"{option.typed(name)} is empty. Name at least one, or leave the option out.")
            return items
        case "levels":
            return {str(column): texts(levels) for column, levels in pairs(name, value)}
        case "bounds":
            return {str(column): _range(column, ends) for column, ends in pairs(name, value)}
        case "number":
            if not math.isfinite(number := converted(value, float, name)):
                raise UserError(f"{option.typed(name)} takes a finite number, not {value!r}.")
            return number
        case "seconds":
            if not 0 < (seconds := converted(value, float, name)) <= MAX_SECONDS:
                raise UserError(f"{option.typed(name)} takes a number of seconds above 0, such as 60.")
            return seconds
        case "times":
            try:
                return [_finite(each) for each in texts(value)]
            except ValueError:
                raise UserError(f"{option.typed(name)} takes times, as in 180,365.") from None
        case "folds":
            if not re.fullmatch(r"site|[1-9][0-9]{0,8}", word := str(value).strip().lower()):
                raise UserError(f"{option.typed(name)} takes a number of folds, such as 5, or the word site.")
            return int(word) if word.isdecimal() else word
        case "grid":
            return {str(key): _candidates(name, each) for key, each in pairs(name, value)}
        case "term" if isinstance(value, bool):
            return FIRST_TERM if value else ""
        case "text" if isinstance(value, str) and not value.strip():
            raise UserError(f"{option.typed(name)} is empty. Write it out, or leave the option out.")
        case "params":
            return {str(key): _parameter(name, each) for key, each in pairs(name, value)}
        case "choice" if not isinstance(value, str) or value not in option.words:
            raise UserError(
                f"The option '{name}' takes {' or '.join(map(str, option.words))}, not {value!r}."
            )
    return converted(value, {"flag": bool, "count": int}.get(option.shape, str), name)


def _parameter(name: str, value: object) -> Parameter:
    found: Parameter = converted(value, Parameter, name)
    return str(found) if isinstance(found, float) and not math.isfinite(found) else found  # JSON has no inf


def _candidates(name: str, values: object) -> list[Parameter]:
    """In text, a value with commas of its own goes in brackets, as in (8,8),(16)."""
    if isinstance(values, str):
        values = filter(None, map(str.strip, re.split(r",(?![^(\[]*[)\]])", values)))
    return [_parameter(name, each) for each in (values if isinstance(values, Iterable) else [values])]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _range(column: object, ends: Any) -> list[float]:
    """From two numbers, or from LOW:HIGH."""
    try:
        low, high = map(float, ends.split(":") if isinstance(ends, str) else ends)
    except (TypeError, ValueError, OverflowError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise UserError(f"The bounds of '{column}' are two numbers, the lower first, as in age=0:110.")
    return [low, high]


def checked_budget(epsilon: object) -> float | None:
    value: float | None = converted(epsilon, float | None, "budget")
    if value and not MIN_EPSILON <= value <= MAX_EPSILON:
        raise UserError(
            f"--budget takes 0, or a number from {MIN_EPSILON:g} to {MAX_EPSILON:,.0f}, such as 4."
        )
    return value

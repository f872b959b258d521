"""The options that describe a job, shared by train, stats and demo."""

import functools
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, get_args

import click

from p2pnode.cli.common import Command, list_option, split_names, with_options
from p2pnode.jobs.options import Partners, Study
from p2pnode.models.plan import Solver


def _assignments(option: click.Parameter, given: Iterable[str]) -> Iterable[tuple[str, str]]:
    for text in given:
        key, equals, value = text.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"write it as {option.metavar}, not '{text}'")
        yield key.strip(), value.strip()


def _levels(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, object]:
    return {name: split_names(value) for name, value in _assignments(option, given)}


def _value(text: str) -> object:
    words = {"true": True, "false": False, "none": None, "null": None}
    if text.lower() in words:
        return words[text.lower()]
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else text
    with suppress(ValueError):
        return tuple(int(item) for item in text.strip("()[]").rstrip(",").split(","))
    return text


def _params(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, object]:
    return {name: _value(value) for name, value in _assignments(option, given)}


_COLUMNS = (
    list_option("--features", metavar="COLS", help="Default: all other columns."),
    click.option(
        "--levels",
        metavar="COL=A,B",
        multiple=True,
        callback=_levels,
        help="Name a category's levels; the first is the baseline. Repeatable.",
    ),
    click.option(
        "--missing",
        type=click.Choice(["impute", "drop"]),
        default="impute",
        help="Fill gaps from the joint data (the default), or use complete cases.",
    ),
)
_FIT = (
    click.option("--label", metavar="COL", help="The column to predict."),
    click.option(
        "--model",
        metavar="M",
        help="linear, ridge, lasso, elastic-net, logistic, poisson, cox, mlp, boosted-trees, kmeans, ...",
    ),
    list_option("--positive", metavar="VALUES", help="The label's positive values."),
    click.option("--exposure", metavar="COL", help="For poisson: the time or size at risk."),
    click.option("--time", metavar="COL", help="For cox: the time to the event or to censoring."),
    click.option("--solver", type=click.Choice(get_args(Solver)), default="auto", help="Default: auto."),
    click.option(
        "--param",
        "params",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_params,
        help="A model's parameter. Repeatable.",
    ),
    click.option("--no-holdout", is_flag=True, help="Train on every row, and give training metrics."),
    click.option("--inference", is_flag=True, help="Standard errors: every row, complete cases, no penalty."),
)
_PARTNERS = (
    click.option(
        "--parties",
        type=int,
        metavar="N",
        help="Sites, this one included. Default: this table's last cohort, else all that fit, at least 3.",
    ),
    list_option("--with", "named", metavar="A,B", help="These partners and no others."),
    click.option("--min-parties", type=int, metavar="N", help="Go on with as few sites as this."),
    click.option(
        "--deadline",
        type=click.FloatRange(min=0, max=1e9, min_open=True),
        metavar="SECONDS",
        help="How long to wait for a partner to come, answer or return. Then go on without it, or fail.",
    ),
    click.option("--wait", is_flag=True, help="Keep the request open until enough partners have come."),
    click.option("--local", is_flag=True, help="This site alone."),
)


def _take(given: dict[str, Any], kind: type[Study | Partners]) -> dict[str, Any]:
    return {name: value for name in kind.__struct_fields__ if (value := given.pop(name, None)) is not None}


def study_options(*, fit: bool, default_model: str | None = None) -> Callable[[Command], Command]:
    """Add the options to a command, which gets them as `study` and `partners`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**given: Any) -> Any:
            given["holdout"] = fit and not given.pop("no_holdout")
            given["model"] = given.get("model") or default_model
            if given["model"] is None:
                raise click.UsageError("Name a model, as in --model logistic or --model linear.")
            study, partners = Study(**_take(given, Study)), Partners(**_take(given, Partners))
            return command(study=study, partners=partners, **given)

        options = (_FIT if fit else ()) + _COLUMNS + _PARTNERS
        return with_options(gather, options)

    return decorate

"""A study's file: TOML that names a table, and the options of each analysis as its command takes them."""

import math
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from p2pnode.chain.contracts.pledges import MAX_ANALYSES
from p2pnode.common.accounting import MAX_EPSILON, MIN_EPSILON, cost_of, epsilon_of
from p2pnode.common.names import quoted, suggestion
from p2pnode.errors import UserError
from p2pnode.files import read_text
from p2pnode.jobs.options import PartnerOptions, assignments, converted, read_options
from p2pnode.models.options import COMMANDS, EVALUATE, TRAIN, Option, declared, is_a_model
from p2pnode.models.plan import within
from p2pnode.text import split_names

MAX_FILE_BYTES = 2**18
MAX_MODEL_BYTES = 6 * 2**20

_SHARED = ("table", "title", "where", "epsilon", "analysis")
_NAME = re.compile(r"\w[\w .+-]{0,63}")
_OF_THE_COMMAND = {"out", "csv", "detach", "json", "with", *declared(PartnerOptions)}


@dataclass(frozen=True)
class StudyFile:
    table: str
    title: str
    where: str  # for all analyses
    faults: list[str]  # of the analyses that it lacks
    analyses: dict[str, dict[str, Any]]  # the options of each, with its `model`, as `make_plan` takes them
    model_files: dict[str, str]  # the path that each `evaluate` of a file gives


def load(path: Path) -> dict[str, Any]:
    """The arguments of the API's `study`. A model's path starts from the file's own folder."""
    text = read_text(path, "study file", MAX_FILE_BYTES)
    files = parse(text).model_files
    return {
        "text": text,
        "models": {name: read_model(path.parent / os.path.expanduser(each)) for name, each in files.items()},
    }


def read_model(path: Path) -> str:
    return read_text(path.expanduser(), "model file", MAX_MODEL_BYTES)


def parse(text: str) -> StudyFile:
    try:
        top = tomllib.loads(text.removeprefix("\ufeff"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"The study's file is not valid TOML: {error}.") from None
    for key in (key for key in top if key not in _SHARED):
        raise UserError(f"A study's file starts with no key {key!r}. {_advice(key, _SHARED)}")
    if not isinstance(table := top.get("table"), str):
        raise UserError('The study names no table. Start its file with a line such as: table = "trial"')
    blocks = top.get("analysis")
    if not (isinstance(blocks, list) and all(isinstance(each, dict) for each in blocks)):
        raise UserError("Each analysis of a study starts with the line [[analysis]].")
    if not 0 < len(blocks) <= MAX_ANALYSES:
        raise UserError(f"A study has 1 to {MAX_ANALYSES} analyses.")
    shared = read_options(
        {key: top.get(key) for key in ("where", "epsilon")}, declared(COMMANDS[TRAIN].options)
    )
    found = StudyFile(
        table, converted(top.get("title", ""), str, "title"), shared.get("where", ""), [], {}, {}
    )
    faults, names = found.faults, [each.get("name") for each in blocks]
    for at, (name, block) in enumerate(zip(names, blocks, strict=True)):
        if not (isinstance(name, str) and _NAME.fullmatch(name)) or name in names[:at]:
            faults.append(f'Analysis {at + 1} needs a short name of its own, as in: name = "primary"')
            continue
        try:
            options = _options(block, shared, len(blocks))
        except UserError as error:
            faults.append(within(name, error))
            continue
        if options["model"] == EVALUATE and block["model"] in names[:at]:
            options["evaluated"] = {"analysis": block["model"]}
        elif options["model"] == EVALUATE and block["model"] in names:
            faults.append(within(name, f"It must come after {block['model']!r}, whose model it scores."))
            continue
        elif options["model"] == EVALUATE:
            found.model_files[name] = block["model"]
        found.analyses[name] = options
    exact = [name for name, options in found.analyses.items() if "epsilon" not in options]
    if 0 < len(exact) < len(found.analyses):
        faults.append(f"A study is wholly private or wholly exact, and {quoted(exact)} has no epsilon.")
    return found


def _options(block: Mapping[str, Any], shared: Mapping[str, Any], analyses: int) -> dict[str, Any]:
    command = block.get("command")
    if not isinstance(command, str) or command not in COMMANDS:
        raise UserError(f"It needs a command, one of {', '.join(COMMANDS)}.")
    given = {key: value for key, value in block.items() if key not in ("name", "command")}
    model = given.pop("model", None) if command in (TRAIN, EVALUATE) else command
    if not (isinstance(model, str) and model.isprintable()) or (command == TRAIN and not is_a_model(model)):
        example = "logistic" if command == TRAIN else "model.json"
        raise UserError(f'It needs a model, as in: model = "{example}"')
    known = declared(COMMANDS[command].options)
    # A key is an option's name on the command line or in Python.
    names = {key: name for name, option in known.items() for key in (name, _key(option.typed(name)))}
    options: dict[str, Any] = {}
    for key, value in given.items():
        if (name := names.get(_key(key))) is None:
            raise UserError(f"`{command}` has no option {key!r}. {_advice(key, names)}")
        if name in options:
            raise UserError(f"It gives {known[name].typed(name)} twice.")
        negated = _key(key) == f"no_{name}" and isinstance(value, bool)
        options[name] = not value if negated else _as_in_python(known[name], value)
    options = read_options(options, known) | {"model": model if command == TRAIN else command}
    if "where" in shared:
        both = [shared["where"], *filter(None, [options.get("where")])]
        options["where"] = " and ".join(f"({each})" for each in both) if both[1:] else both[0]
    if "epsilon" in shared:
        if "epsilon" in options:
            raise UserError("The study has an epsilon for all its analyses, so this one takes none.")
        options["epsilon"] = _share(shared["epsilon"], analyses)
    return options


def _key(spelling: str) -> str:
    return spelling.removeprefix("--").replace("-", "_")


def _advice(key: str, known: Any) -> str:
    if _key(key) in _OF_THE_COMMAND:
        return f"Give --{key.replace('_', '-')} to `p2pnode study` itself."
    return suggestion(key, known)


def _as_in_python(option: Option, value: Any) -> Any:
    """From text as the command line takes it."""
    if option.shape in ("columns", "values", "times") and isinstance(value, str):
        return split_names(value)
    if option.shape in ("levels", "bounds", "params", "grid"):
        if isinstance(value, str | list):
            value = assignments([value] if isinstance(value, str) else map(str, value))
        if option.shape == "levels" and isinstance(value, dict):
            return {key: split_names(each) if isinstance(each, str) else each for key, each in value.items()}
    return value


def _share(epsilon: float, analyses: int) -> float:
    """The ε of each analysis, at which all together cost no more than the study's."""
    if not MIN_EPSILON <= epsilon <= MAX_EPSILON:
        raise UserError(f"The study's epsilon is a number from {MIN_EPSILON:g} to {MAX_EPSILON:,.0f}.")
    cost = cost_of(epsilon) // analyses
    steps = math.floor(1e4 * epsilon_of(cost) + 0.5)
    return (steps - (cost_of(steps / 1e4) > cost)) / 1e4

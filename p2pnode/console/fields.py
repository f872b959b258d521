"""The texts in the form's fields: as the arguments of a job, and from the plan of an earlier one."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from p2pnode.common.names import fold_name, quoted
from p2pnode.errors import UserError
from p2pnode.jobs.options import NoOptions, PartnerOptions, assignments, split_options
from p2pnode.models.options import EVALUATE, STUDY, Option, command_for, declared
from p2pnode.report.request import JobView
from p2pnode.text import joined_names, split_names

Fields = Mapping[str, str]  # a field that was not sent is ""

# Two flags that exclude each other are one choice here.
AIMS = {
    "holdout": "Prediction: test on held-out rows",
    "all": "Prediction: train on every row",
    "inference": "Inference: intervals and p-values",
}
EXAMPLES = {
    "times": "180,365",
    "folds": "5",
    "grid": "C=0.1,1,10",
    "levels": "sex=f,m; arm=control",
    "bounds": "age=0:110; bmi=10:70",
}
FILES = "file"  # the browser sends each file that is chosen as the field `file:NAME`
_PENALTIES = ("C", "alpha")  # which inference itself sets
_ASSIGNMENT = re.compile(r'(?:"[^"]*"|[^;])+')  # up to a semicolon that is not in quotes


def read(values: Fields) -> dict[str, Any]:
    """The arguments of the API's `train`, which checks them."""
    options = NoOptions if values["model"] == STUDY else command_for(values["model"]).options
    known = declared(options) | declared(PartnerOptions)
    found = {key: _value(key, option, values) for key, option in known.items()}
    given = {key: value for key, value in found.items() if value not in ("", (), [], {})}  # but 0 is a value
    if values["aim"]:
        given |= {key: values["aim"] == key for key in AIMS if key in known}
    if values["kind"] == "private" and not given.get("epsilon"):
        raise UserError("A private job needs an ε above 0, such as 1.")
    given["local"] = values["cohort"] == "local"
    if values["cohort"] == "named" and "partners" not in given:
        raise UserError("Tick the partners to ask, or let matching find them.")
    own, partners = split_options(given, options)
    return {"table": values["table"], "study": own | {"model": values["model"]}, "partners": partners}


def model_file(values: Fields) -> str:
    """The text of the one that was chosen."""
    if len(chosen := list(filled_under(FILES, values).values())) != 1:
        raise UserError("Choose a finished job, or one model's file that is not empty.")
    return chosen[0]


def model_files(values: Fields, paths: Mapping[str, str]) -> dict[str, str]:
    """The text for each analysis of a study. A browser tells a file's name, and not its folder."""
    chosen, names = filled_under(FILES, values), {path: PureWindowsPath(path).name for path in paths.values()}
    if len(set(names.values())) < len(names):
        raise UserError("The study scores two files of one name. Rename one of them.")
    if lacking := [name for name in names.values() if name not in chosen]:
        raise UserError(f"The study scores {quoted(lacking)}. Choose each such file under “Models' files”.")
    return {analysis: chosen[names[path]] for analysis, path in paths.items()}


def filled_under(key: str, values: Fields) -> dict[str, str]:
    """The fields `key:NAME` that are not empty, by NAME."""
    return {
        name[len(key) + 1 :]: each for name, each in values.items() if name.startswith(f"{key}:") and each
    }


def _value(key: str, option: Option, values: Fields) -> object:
    text, under = values[key], filled_under(key, values)
    match option.shape:
        case "columns" | "members":
            return list(under)
        case "params":
            return {name.partition(":")[2]: each for name, each in under.items()}
        case "values":  # one to a line, since a text may hold a comma
            lines = filter(None, map(str.strip, text.splitlines()))
            return [each for line in lines for each in (split_names(line) if _is_list(line) else [line])]
        case "times":
            return split_names(text)
        case "levels" | "bounds" | "grid":
            parts = list(filter(str.strip, _ASSIGNMENT.findall(text)))
            if any("=" not in each or (option.shape != "levels" and each.count("=") > 1) for each in parts):
                raise UserError(f"Write “{option.title}” as in {EXAMPLES[option.shape]}")
            named = assignments(parts)
            return (
                {key: split_names(each) for key, each in named.items()} if option.shape == "levels" else named
            )
        case "number" | "seconds" if text:
            try:
                return float(text)
            except ValueError:
                raise UserError(f"{option.title} takes a number, such as 0.5.") from None
        case "text" if inner := re.fullmatch(r'\s*"([^"]*)"\s*', text):  # as the hints show it, for a shell
            return inner[1]
        case "flag" if text:
            return True
        case "count" if text:
            if not (text.isdecimal() and len(text) < 10):
                raise UserError(f"{option.title} takes a whole number, such as 3.")
            return int(text)
    return text


def _is_list(line: str) -> bool:
    return line.startswith('"') or re.fullmatch(r"[-\d.,\s]+", line) is not None


def of_job(job: JobView) -> dict[str, str]:
    """What `read` would make this job's request from."""
    plan, is_local = job["plan"], not job["epoch"]
    named = job["named"] if job["own_request"] else job["named"] and [job["requester"], *job["named"]]
    found = {
        "table": job["table"],
        "model": plan["model"],
        "cohort": "local" if is_local else "named" if named else "matched",
        "min_parties": str(job["fewest"]) if plan["tolerant"] else "",
        "wait": "on"
        if job["own_request"] and job["wait"] and not job["deadline"]
        else "",  # a deadline implies it
        **{key: parameter_text(job[key]) for key in ("parties", "deadline") if job[key]},
        **{f"partners:{name}": "on" for name in named},
    }
    if plan["model"] == STUDY:
        return found | {"text": plan["study"]["text"]}
    if plan["model"] == EVALUATE:
        found["scored"] = job["job"]
    found["aim"] = "inference" if plan["inference"] else "holdout" if plan["holdout"] else "all"
    found["kind"] = "private" if plan["epsilon"] else "exact"
    # A formula names these itself, and by default the features are whatever else a table has.
    implicit = {
        "label": plan["formula"],
        "time": "Surv(" in plan["formula"],
        "features": plan["formula"] or not plan["features_named"],
    }
    if plan["inference"]:  # nobody typed these, and another aim must not inherit them
        params = {name: value for name, value in plan["params"].items() if name not in _PENALTIES}
        plan = plan | {"params": params, "missing": ""}
    for key, option in declared(command_for(plan["model"]).options).items():
        if key not in AIMS and not implicit.get(key) and plan[key]:
            found |= _texts(key, option, plan[key], plan["model"])
    return found


def _texts(key: str, option: Option, value: Any, model: str) -> dict[str, str]:
    match option.shape:
        case "columns":
            return {f"{key}:{fold_name(column['name'])}": "on" for column in value}
        case "params":
            return {f"{key}:{model}:{name}": parameter_text(each) for name, each in value.items()}
        case "column":
            text = value["name"] if isinstance(value, Mapping) else value
        case "values":
            text = "\n".join(joined_names([each]) if _is_list(each) else each for each in value)
        case "times":
            text = ",".join(map(parameter_text, value))
        case "levels":
            text = "; ".join(f"{name}={joined_names(levels)}" for name, levels in value.items())
        case "bounds":
            text = "; ".join(f"{name}={':'.join(map(parameter_text, ends))}" for name, ends in value.items())
        case "grid":
            tried = {
                name: (f"({parameter_text(e)})" if isinstance(e, list) else parameter_text(e) for e in each)
                for name, each in value.items()
            }
            text = "; ".join(f"{name}={','.join(each)}" for name, each in tried.items())
        case _:
            text = "on" if value is True else parameter_text(value)
    return {key: text}


def parameter_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(parameter_text, value))
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")

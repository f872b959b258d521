"""Each kind of analysis on a small and a large table, through the command, the Python API and the console."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import p2pnode
from benchmarks.common import Options, duration, print_table, scratch
from benchmarks.daemons import typed
from benchmarks.tables import Dealt, patients
from p2pnode.demo.consortium import Consortium, Daemon

SIZES = 1_000, 1_000_000
TABLE = "patients"

Asked = Mapping[str, Any]

_PLAIN = {"label": "readmitted", "features": ["age", "bmi", "sbp", "sex", "stage", "arm"]}
_LOGISTIC = {"model": "logistic", **_PLAIN}
_CURVES = {"model": "survival", "time": "days", "label": "died", "by": "arm"}
_SPLINE = "readmitted ~ arm * stage + rcs(age, 4) + log(bmi)"
JOBS: Mapping[str, Asked] = {
    "`stats`": {"model": "stats"},
    "`stats --by`": {"model": "stats", "by": "arm", "features": ["age", "bmi", "sex", "stage"]},
    "`survival`": _CURVES,
    "`logistic`, sealed": _LOGISTIC,
    "A formula with a spline, a filter and robust errors": {
        "model": "logistic",
        "formula": _SPLINE,
        "where": "age >= 50",
        "inference": True,
        "robust": True,
    },
    "`--propensity`": {
        "model": "logistic",
        "formula": "readmitted ~ arm",
        "propensity": "arm ~ age + sex",
        "inference": True,
    },
    "`cox`": {"model": "cox", "time": "days", **_PLAIN, "label": "died", "inference": True},
    "`linear` with `(1\\|ward)`": {"model": "linear", "formula": "sbp ~ arm + age + (1|ward)"},
    "`logistic` with `(1\\|ward)`": {"model": "logistic", "formula": "readmitted ~ arm + age + (1|ward)"},
    "`--cv 5`, three penalties": {**_LOGISTIC, "cv": "5", "grid": {"C": "0.1,1,10"}},
    "`boosted-trees`": {"model": "boosted-trees", **_PLAIN},
    "Private `stats`": {"model": "stats", "epsilon": 1},
    "Private `survival`": {**_CURVES, "epsilon": 1},
    "Private `logistic`": {**_LOGISTIC, "epsilon": 1},
    "Private `boosted-trees`": {"model": "boosted-trees", **_PLAIN, "epsilon": 1},
}
STUDY = f"""
table = "{TABLE}"
analysis = [
    {{ name = "table-1", command = "stats", by = "arm", features = "age,bmi,sex,stage" }},
    {{ name = "primary", command = "train", model = "logistic", formula = "{_SPLINE}", inference = true }},
    {{ name = "mixed", command = "train", model = "linear", formula = "sbp ~ arm + age + (1|site)" }},
    {{ name = "curves", command = "survival", time = "days", label = "died", by = "arm" }},
]
"""


def measure(options: Options) -> None:
    sizes = SIZES[0], max(round(SIZES[1] * options.scale), SIZES[0])
    small, large = (dict(_times(rows)) for rows in sizes)
    head = [f"{rows:,} rows: {way}" for rows in sizes for way in ("command", "Python", "console")]
    print_table(
        "Analyses on four sites", ("Analysis", *head), ((job, *small[job], *large[job]) for job in small)
    )


def _times(rows: int) -> Iterator[tuple[str, Sequence[str]]]:
    with scratch() as folder, Consortium(folder) as consortium:
        *_, daemon = daemons = consortium.add("a", "b", "c", "d")
        Dealt.at_random(TABLE, patients(rows)).share(daemons, folder)
        node, browser, model = p2pnode.connect(daemon.home.folder), _Browser(daemon), folder / "model.json"
        _command(daemon, _LOGISTIC, "--out", model)  # and each later job follows another
        for title, asked in JOBS.items():
            yield (
                title,
                [_timed(_command, daemon, asked), _timed(_python, node, asked), _timed(browser.run, asked)],
            )
        (study := folder / "study.toml").write_text(STUDY)
        yield (
            "A study of four analyses",
            [_timed(typed, daemon, "study", study), _timed(node.study, study), ""],
        )
        yield (
            "`evaluate`",
            [_timed(typed, daemon, "evaluate", model, TABLE), _timed(node.evaluate, model, TABLE), ""],
        )


def _timed(work: Callable[..., object], *arguments: object) -> str:
    start = time.perf_counter()
    work(*arguments)
    return duration(time.perf_counter() - start)


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ";".join(f"{key}={each}" for key, each in value.items())
    return ",".join(value) if isinstance(value, list) else str(value)


def _command(daemon: Daemon, asked: Asked, *more: str | Path) -> None:
    is_command = asked["model"] in ("stats", "survival")
    given = {key: value for key, value in asked.items() if key != "model" or not is_command}
    flags = [f"--{key}" if value is True else f"--{key}={_text(value)}" for key, value in given.items()]
    typed(daemon, asked["model"] if is_command else "train", TABLE, *flags, *more)


def _python(node: p2pnode.Node, asked: Asked) -> None:
    node.result(node.start(TABLE, **asked))


class _Browser:
    """Makes the calls that the console's script makes, with its pauses, and draws nothing."""

    def __init__(self, daemon: Daemon) -> None:
        self._origin, _, self._secret = daemon.client.call("console_link")["link"].partition("/#code=")
        self._secret = self._call("sign-in", {})

    def run(self, asked: Asked) -> None:
        fields = {key: _text(value) for key, value in asked.items()} | {"table": TABLE}
        fields |= {f"features:{name}": "on" for name in asked.get("features", ())}
        fields["aim"] = "inference" if "inference" in asked else ""
        fields["kind"] = "private" if "epsilon" in asked else ""
        path = self._call("start", fields)["go"]
        while pause := (page := self._call("page", {"path": path}))["refresh"]:
            if "Outcome" in str(page["main"]).partition("Request")[0]:
                raise SystemExit(f"The job at {path} failed.")
            time.sleep(pause)

    def _call(self, action: str, fields: Mapping[str, str]) -> Any:
        headers = {"Origin": self._origin, "Authorization": f"Bearer {self._secret}"}
        request = Request(f"{self._origin}/console/{action}", json.dumps(fields).encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as answer:
            return json.load(answer)

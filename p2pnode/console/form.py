"""The form that starts a job. It is drawn again at each choice, from what the analysis declares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from p2pnode.client import Client
from p2pnode.common.names import fold_name, quoted
from p2pnode.console.fields import AIMS, EXAMPLES, FILES, Fields, filled_under, parameter_text
from p2pnode.console.widgets import Page, button, empty
from p2pnode.jobs.options import PartnerOptions
from p2pnode.jobs.study_file import MAX_MODEL_BYTES
from p2pnode.models.language.formulas import SITE
from p2pnode.models.options import (
    EVALUATE,
    INFERENCE_OPTIONS,
    ROLES,
    STUDY,
    Option,
    command_for,
    declared,
    is_a_model,
)
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.parts import aside, section, warnings
from p2pnode.report.request import JobView, subject

_PARTNERS = {
    "matched": "All that fit",
    "named": "Those that I choose",
    "local": "None: this site alone",
}
_NUMBERS = {
    "matched": ("parties", "min_parties", "deadline"),
    "named": ("min_parties", "deadline"),
    "local": (),
}
_KINDS = {"exact": "Exact", "private": "Private: with noise, within a budget"}
_PRIVATE = ("epsilon", "bounds")
_STUDY = "The text of a study's file, in TOML. It names its own table."


def page(client: Client, values: Fields) -> Page:
    """`values` holds all that was typed, in fields that are not shown just now too."""
    tables = _tables(offers := client.call("datasets"))
    if not tables:
        hint = empty("Share a table first: ", h("code", "p2pnode share FILE --as NAME"))
        return Page.of("New job", h("section", hint))
    offer = tables.get(values["table"]) or next(iter(tables.values()))
    draw = _Controls(values, client.call("spellings", name=offer["name"]) if offer["own"] else {})
    titles = {name: name if each["own"] else f"{name} (at other sites)" for name, each in tables.items()}
    name = values["model"] if values["model"] in offer["models"] else "logistic"
    chosen = [
        draw.choice("table", "Table", titles) if name != STUDY else None,
        draw.choice("model", "Model", offer["models"], name),
    ]
    if name == EVALUATE:
        models = {"": "A model's file"} | _models(client.call("jobs"), values["scored"])
        chosen.append(draw.choice("scored", "Model to score", models))
        if not (values["scored"] and values["scored"] in models):
            chosen.append(_files("Model's file", "As Save model wrote it, at any site.", many=False))
    if name == STUDY:
        text = _field(
            "Study", h("textarea.code", values["text"], name="text", rows=16, required=True), _STUDY
        )
        files = _files("Models' files", "Only if the study scores any.", many=True)
        own: Content = section("Model", h("div.fields", chosen), text, files)
    else:
        own = _analysis(client, name, offer["columns"], draw, chosen)
    others = sorted({each["member"] for each in offers if not each["own"]})
    partners = section("Partners", _partners(others, draw, offer["own"]))
    form = h("form", own, partners, h("button.primary", "Start job"), data_action="start")
    if name == STUDY and values["kind"] == "private":
        draw.lost.append("A study is private only if its text gives an epsilon.")
    lost = h("div", warnings(draw.lost), role="status")
    return Page.of("New job", lost, form, beside=button("clear", "Clear the form"), refresh=None)


def _tables(offers: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """This node's own come first. Any other it asks about as an analyst, and may use any site's columns."""
    tables: dict[str, dict[str, Any]] = {}
    for offer in sorted(offers, key=lambda offer: not offer["own"]):
        table = tables.setdefault(offer["name"], offer)
        if not table["own"]:
            table["columns"] |= {
                name: kind
                for name, kind in offer["columns"].items()
                if table["columns"].get(name, "empty") == "empty"
            }
    return tables


def _models(jobs: Sequence[JobView], chosen: str) -> dict[str, str]:
    """By job. An earlier `evaluate` is among them only while it is edited."""
    found = {}
    for job in reversed(jobs):
        if job["state"] == "done" and is_a_model(job["model"]):
            found[job["job"]] = f"{subject(job)}, job {job['job'][:8]}"
        elif job["job"] == chosen:
            found[chosen] = f"the model that job {chosen[:8]} scores"
    return found


def _analysis(
    client: Client, name: str, columns: Mapping[str, str], draw: "_Controls", chosen: Content
) -> Content:
    private = draw.values["kind"] == "private"
    declaration = client.call("declaration", analysis=name, private=private)
    options = declared(command_for(name).options)
    taken = {key: option for key, option in options.items() if key in declaration["options"]}
    if private and "epsilon" not in taken:
        # The field stays, so that the job is refused and never runs as an exact one.
        taken["epsilon"] = options["epsilon"]
        draw.lost.append(f"A {name} job cannot be private. Choose another model, or the kind “Exact”.")
    aims = {key: text for key, text in AIMS.items() if key in taken or key == "all"}
    aim = draw.values["aim"] if draw.values["aim"] in aims else ""
    implied = taken[aim].implies if aim in taken else {}
    hidden = {
        *AIMS,
        *implied,
        *(() if aim == "inference" else INFERENCE_OPTIONS),
        *(() if private else _PRIVATE),
    }
    drawn = {
        key: draw.option(key, option, name, declaration, columns)
        for key, option in taken.items()
        if key not in hidden
    }

    def of_shape(*shapes: str) -> list[Content]:
        return [control for key, control in drawn.items() if taken[key].shape in shapes]

    return [
        section("Model", h("div.fields", chosen, of_shape("column", "values", "times")), of_shape("text")),
        of_shape("columns"),
        section(
            "Options",
            h(
                "div.fields",
                draw.choice("aim", "Aim", aims) if len(aims) > 1 else None,
                draw.choice("kind", "Kind of job", _KINDS),
                of_shape("number", "bounds", "choice", "levels", "count", "seconds", "term", "folds", "grid"),
            ),
            of_shape("flag", "params"),
        ),
    ]


def _field(title: str, control: Element, hint: str = "") -> Element:
    name = control.attributes["name"]
    return h(
        "div.field",
        h("label", title, for_=f"field-{name}"),
        control._replace(attributes=control.attributes | {"id": f"field-{name}"}),
        h("small", hint) if hint else None,
        id=f"around-{name}",
    )


def _files(title: str, hint: str, *, many: bool) -> Element:
    control = h("input", type="file", name=FILES, multiple=many, data_most=MAX_MODEL_BYTES)
    return _field(title, control, hint)


@dataclass(frozen=True)
class _Controls:
    values: Fields
    spellings: Mapping[str, str]  # of this node's own columns, since an offer has its names in lower case
    lost: list[str] = field(default_factory=list)  # warnings of what was asked for, and cannot be had here

    def choice(
        self, name: str, title: str, options: Iterable[str], chosen: str = "", *, needed: bool = False
    ) -> Element:
        texts = options if isinstance(options, Mapping) else {option: option for option in options}
        chosen = chosen or self.values[name]
        if chosen not in texts:
            if chosen:
                self.lost.append(f"{title}: “{chosen}” is not available here, so look at this field again.")
            chosen = next(iter(texts))
        listed = [h("option", text, value=value, selected=value == chosen) for value, text in texts.items()]
        return _field(title, h("select", listed, name=name, required=needed, data_redraw=True))

    def tick(self, name: str, text: Content) -> Element:
        box = h("input", type="checkbox", name=name, checked=bool(self.values[name]))
        return h("label.tick", box, h("span", text), id=f"tick-{name}")

    def line(self, name: str, title: str, hint: str = "", example: str | None = None) -> Element:
        return _field(title, h("input", name=name, value=self.values[name], placeholder=example), hint)

    def option(
        self,
        key: str,
        option: Option,
        analysis: str,
        declaration: Mapping[str, Any],
        columns: Mapping[str, str],
    ) -> Content:
        choices = declaration["choices"]
        match option.shape:
            case "column":
                by_formula = key in ("label", "time") and "formula" in declaration["options"]
                needed, kinds = key in declaration["required"], choices.get(key, ROLES[key].kinds)
                fitting = [column for column, kind in columns.items() if kind in kinds]
                if key in ("by", "cluster"):
                    fitting.append(SITE)
                texts = {"": "Choose a column" if needed else "None"}
                texts |= {each: self.spellings.get(each, each) for each in fitting}
                chosen = fold_name(self.values[key])
                return self.choice(key, option.title, texts, chosen, needed=needed and not by_formula)
            case "columns":
                if gone := [name for name in filled_under(key, self.values) if name not in columns]:
                    self.lost.append(
                        f"{option.title}: this table has no {quoted(gone)}, so look at the ticks again."
                    )
                used = [fold_name(self.values[role]) for role in ROLES if role in declaration["options"]]
                return self._columns(
                    key, option, {name: kind for name, kind in columns.items() if name not in used}
                )
            case "values":
                lines = h("textarea", self.values[key], name=key, rows=2)
                return _field(option.title, lines, f"{option.help} One to a line.")
            case "choice":
                texts = {each: option.words[each] for each in choices.get(key, option.words)}
                return self.choice(key, option.title, texts) if len(texts) > 1 else None
            case "flag":
                return self.tick(key, option.help)
            case "params":
                return self._parameters(key, analysis, option.title, declaration["params"])
        return self.line(key, option.title, option.help, EXAMPLES.get(option.shape))

    def _parameters(self, key: str, analysis: str, title: str, defaults: Mapping[str, object]) -> Content:
        if not defaults:
            return None
        names = {f"{key}:{analysis}:{name}": name for name in defaults}
        fields = [
            self.line(each, name, example=parameter_text(defaults[name])) for each, name in names.items()
        ]
        is_used = any(self.values[each] for each in names)
        return h(
            "details", h("summary", title), h("div.fields", fields), id=f"{key}-{analysis}", open=is_used
        )

    def _columns(self, key: str, option: Option, columns: Mapping[str, str]) -> Element:
        ticks = [
            self.tick(
                f"{key}:{column}",
                [self.spellings.get(column, column), h("small", f" {kind}") if kind != "numeric" else None],
            )
            for column, kind in columns.items()
        ]
        return section(
            option.title,
            aside("Tick none to use all the other columns."),
            h("div.ticks", ticks, role="group", aria_label=option.title),
        )


def _partners(others: list[str], draw: _Controls, has_rows: bool) -> Content:
    ways = {key: text for key, text in _PARTNERS.items() if has_rows or key != "local"}
    how = draw.values["cohort"] if draw.values["cohort"] in ways else "matched"
    options, numbers = declared(PartnerOptions), _NUMBERS[how]
    ticks = (draw.tick(f"partners:{name}", name) for name in others)
    return [
        h(
            "div.fields",
            draw.choice("cohort", "Sites to ask", ways),
            (draw.line(key, options[key].title, options[key].help) for key in numbers),
        ),
        h("div.ticks", ticks, role="group", aria_label="Partners") if how == "named" else None,
        draw.tick("wait", f"{options['wait'].title}. {options['wait'].help}") if how != "local" else None,
    ]

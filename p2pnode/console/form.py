"""The form that starts a job. It is drawn again at each choice, from what the analysis declares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from p2pnode.client import Client
from p2pnode.console.widgets import Page, empty
from p2pnode.errors import UserError
from p2pnode.jobs.options import PartnerOptions, split_options
from p2pnode.models.options import EVALUATE, INFERENCE_OPTIONS, ROLES, STUDY, Option, command_for, declared
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.parts import aside, section
from p2pnode.text import split_names

Fields = Mapping[str, str]  # a field that was not sent is ""

_PARTNERS = {
    "matched": "All that fit",
    "named": "Those that I choose",
    "local": "None: this site alone",
}
_EXAMPLES = {
    "times": "180,365",
    "values": "1,2",
    "folds": "5",
    "grid": "C=0.1,1,10",
    "levels": "sex=f,m; arm=control",
    "bounds": "age=0:110; bmi=10:70",
}
_KINDS = {"exact": "Exact", "private": "Private: with noise, within a budget"}
_PRIVATE = ("epsilon", "bounds")
# Two flags that exclude each other are one choice here.
_AIMS = {
    "holdout": "Prediction: test on held-out rows",
    "all": "Prediction: train on every row",
    "inference": "Inference: intervals and p-values",
}


def _field(title: str, control: Element, hint: str = "") -> Element:
    name = control.attributes["name"]
    return h(
        "div.field",
        h("label", title, for_=f"field-{name}"),
        control._replace(attributes=control.attributes | {"id": f"field-{name}"}),
        h("small", hint) if hint else None,
        id=f"around-{name}",
    )


def _choice(name: str, title: str, options: Iterable[str], chosen: str, *, needed: bool = False) -> Element:
    texts = options if isinstance(options, Mapping) else {option: option for option in options}
    listed = [h("option", text, value=value, selected=value == chosen) for value, text in texts.items()]
    return _field(title, h("select", listed, name=name, required=needed, data_redraw=True))


def _tick(name: str, text: Content) -> Element:
    return h("label.tick", h("input", type="checkbox", name=name), h("span", text), id=f"tick-{name}")


def page(client: Client, values: Fields) -> Page:
    offers = client.call("datasets")
    # This node's own come first. For any other table it asks as an analyst.
    ranked = sorted(offers, key=lambda offer: not offer["own"])
    tables = {name: next(e for e in ranked if e["name"] == name) for name in (e["name"] for e in ranked)}
    if not tables:
        hint = empty("Share a table first: ", h("code", "p2pnode share FILE --as NAME"))
        return Page.of("New job", h("section", hint))
    offer = tables.get(values["table"]) or ranked[0]
    models = [each for each in offer["models"] if each not in (EVALUATE, STUDY)]  # those take a file
    titles = {name: name if each["own"] else f"{name} (at other sites)" for name, each in tables.items()}
    name = values["model"] if values["model"] in models else "logistic"
    private = values["kind"] == "private"
    declaration = client.call("declaration", analysis=name, private=private)
    options = declared(command_for(name).options)
    taken = {key: option for key, option in options.items() if key in declaration["options"]}
    controls = _Controls(declaration, offer["columns"], values, name)
    implied = taken[values["aim"]].implies if values["aim"] in taken else {}
    infers = () if values["aim"] == "inference" else INFERENCE_OPTIONS
    hidden = {*_AIMS, *implied, *infers, *(() if private else _PRIVATE)}
    drawn = {key: controls.draw(key, option) for key, option in taken.items() if key not in hidden}

    def of_shape(*shapes: str) -> list[Content]:
        return [control for key, control in drawn.items() if taken[key].shape in shapes]

    aims = {key: text for key, text in _AIMS.items() if key in taken or key == "all"}
    others = sorted({each["member"] for each in offers if not each["own"]})
    form = h(
        "form",
        section(
            "Model",
            h(
                "div.fields",
                _choice("table", "Table", titles, offer["name"]),
                _choice("model", "Model", models, name),
                of_shape("column", "values", "times"),
            ),
            of_shape("text"),
        ),
        of_shape("columns"),
        section(
            "Options",
            h(
                "div.fields",
                _choice("aim", "Aim", aims, values["aim"]) if len(aims) > 1 else None,
                _choice("kind", "Kind of job", _KINDS, values["kind"]) if "epsilon" in taken else None,
                of_shape("number", "bounds", "choice", "levels", "count", "seconds", "term", "folds", "grid"),
            ),
            of_shape("flag", "params"),
        ),
        section("Partners", _partners(others, values)),
        h("button.primary", "Start job"),
        data_action="start",
    )
    return Page.of("New job", form, refresh=None)


@dataclass(frozen=True)
class _Controls:
    declaration: Mapping[str, Any]
    columns: Mapping[str, str]  # the table's, with their kinds
    values: Fields
    analysis: str

    def draw(self, key: str, option: Option) -> Content:
        choices = self.declaration["choices"]
        match option.shape:
            case "column":
                by_formula = key in ("label", "time") and "formula" in self.declaration["options"]
                needed, kinds = key in self.declaration["required"], choices.get(key, ROLES[key].kinds)
                fitting = {column: column for column, kind in self.columns.items() if kind in kinds}
                texts = {"": "Choose a column" if needed else "None"} | fitting
                return _choice(key, option.title, texts, self.values[key], needed=needed and not by_formula)
            case "columns":
                return self._columns(key, option)
            case "choice":
                texts = {each: option.words[each] for each in choices.get(key, option.words)}
                return _choice(key, option.title, texts, self.values[key]) if len(texts) > 1 else None
            case "flag":
                return _tick(key, option.help)
            case "params":
                fields = [
                    _field(name, h("input", name=f"{key}:{name}", placeholder=str(default).lower()))
                    for name, default in self.declaration["params"].items()
                ]
                return h(
                    "details",
                    h("summary", option.title),
                    h("div.fields", fields),
                    id=f"{key}-{self.analysis}",
                )
        return _field(
            option.title, h("input", name=key, placeholder=_EXAMPLES.get(option.shape)), option.help
        )

    def _columns(self, key: str, option: Option) -> Element:
        used = [self.values[role] for role in ROLES if role in self.declaration["options"]]
        ticks = [
            _tick(f"{key}:{column}", [column, h("small", f" {kind}") if kind != "numeric" else None])
            for column, kind in self.columns.items()
            if column not in used
        ]
        return section(
            option.title,
            aside("Tick none to use all the other columns."),
            h("div.ticks", ticks, role="group", aria_label=option.title),
        )


def _partners(others: list[str], values: Fields) -> Content:
    how = values["cohort"] or "matched"
    options, least = declared(PartnerOptions), h("input", name="min_parties", type="number", min=2)
    fewest = _field(options["min_parties"].title, least, options["min_parties"].help)
    return [
        h(
            "div.fields",
            _choice("cohort", "Sites to ask", _PARTNERS, how),
            fewest if how != "local" else None,
        ),
        h(
            "div.ticks",
            (_tick(f"partners:{name}", name) for name in others),
            role="group",
            aria_label="Partners",
        )
        if how == "named"
        else None,
        _tick("wait", options["wait"].help) if how != "local" else None,
    ]


def read(values: Fields) -> dict[str, Any]:
    """The arguments of the API's `train`, which checks them."""
    options = command_for(values["model"]).options
    known = declared(options) | declared(PartnerOptions)
    given = {key: _value(key, option, values) or None for key, option in known.items()}
    if values["aim"]:
        given |= {key: values["aim"] == key for key in _AIMS if key in known}
    if values["kind"] == "private" and given["epsilon"] is None:
        raise UserError("A private job needs an ε above 0, such as 1.")
    given["local"] = values["cohort"] == "local"
    if values["cohort"] == "named" and not given["partners"]:
        raise UserError("Tick the partners to ask, or let matching find them.")
    own, partners = split_options(given, options)
    return {"table": values["table"], "study": own | {"model": values["model"]}, "partners": partners}


def _value(key: str, option: Option, values: Fields) -> object:
    text = values[key]
    under = {
        name[len(key) + 1 :]: each for name, each in values.items() if name.startswith(f"{key}:") and each
    }
    match option.shape:
        case "columns" | "members":
            return list(under)
        case "params":
            return under
        case "values" | "times":
            return split_names(text)
        case "levels" | "bounds" | "grid":
            named = (part.partition("=") for part in text.split(";") if part.strip())
            read = split_names if option.shape == "levels" else str
            return {column.strip(): read(each) for column, _, each in named}
        case "number" if text:
            try:
                return float(text)
            except ValueError:
                raise UserError(f"{option.title} takes a number, such as 0.5.") from None
        case "flag":
            return bool(text)
        case "count" | "seconds" if text:
            if not (text.isdecimal() and len(text) < 10):
                raise UserError(f"{option.title} takes a whole number, such as 3.")
            return int(text)
    return text

"""The form that starts a job. It is drawn again at each choice, to show only the fields that apply."""

from collections.abc import Iterable, Mapping
from typing import Any

from p2pnode.client import Client
from p2pnode.console.widgets import Page, empty
from p2pnode.errors import UserError
from p2pnode.models import registry
from p2pnode.models.errors import ModelError
from p2pnode.models.model import Model
from p2pnode.models.plan import STATS
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.parts import aside, section

Values = Mapping[str, str]  # a field that was not sent is ""

_PARTNERS = {
    "matched": "The last cohort, else all that fit",
    "named": "Those that I choose",
    "local": "None: this site alone",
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


def page(client: Client, values: Values) -> Page:
    offers = client.call("datasets")
    own = {offer["name"]: offer for offer in offers if offer["own"]}
    if not own:
        hint = empty("Share a table first: ", h("code", "p2pnode share FILE --as NAME"))
        return Page.of("New job", h("section", hint))
    offer = own.get(values["table"]) or next(iter(own.values()))
    name = values["model"] if values["model"] in offer["models"] else "logistic"
    try:
        model = None if name == STATS else registry.find(name)
    except ModelError as error:
        raise UserError(str(error)) from None
    columns, targets = offer["columns"], _targets(model)
    pickers = [
        _choice(
            target,
            target.capitalize(),
            {"": "None" if target == "exposure" else "Choose a column"}
            | {column: column for column, kind in columns.items() if kind in kinds},
            values[target],
            needed=target != "exposure",
        )
        for target, kinds in targets.items()
    ]
    if model and model.label in ("classes", "either", "event"):
        pickers.append(
            _field("Positive values", h("input", name="positive"), "Such as 1,2. Default: the last in order")
        )
    features = [
        _tick(f"feature:{column}", [column, h("small", f" {kind}") if kind != "numeric" else None])
        for column, kind in columns.items()
        if column not in [values[target] for target in targets]
    ]
    others = sorted({each["member"] for each in offers if not each["own"]})
    form = h(
        "form",
        section(
            "Model",
            h(
                "div.fields",
                _choice("table", "Your table", list(own), offer["name"]),
                _choice("model", "Model", offer["models"], name),
                pickers,
            ),
        ),
        section(
            "Features",
            aside("Tick none to use all the other columns."),
            h("div.ticks", features, role="group", aria_label="Features"),
        ),
        section("Options", _options(model, name, values)),
        section("Partners", _partners(others, values)),
        h("button.primary", "Start job"),
        data_action="start",
    )
    return Page.of("New job", form, refresh=None)


def _targets(model: Model | None) -> dict[str, tuple[str, ...]]:
    """The columns that a model needs besides its features, and the kinds that can serve."""
    if model is None:
        return {}
    kinds = {
        "label": {"none": (), "number": ("numeric",)}.get(model.label, ("numeric", "category")),
        "time": ("numeric",) * model.needs_time,
        "exposure": ("numeric",) * model.takes_exposure,
    }
    return {target: allowed for target, allowed in kinds.items() if allowed}


def _options(model: Model | None, name: str, values: Values) -> Content:
    gaps = {"impute": "Fill in from the joint data", "drop": "Use complete rows only"}
    missing = _choice("missing", "Gaps", gaps, values["missing"])
    if model is None:
        return h("div.fields", missing)
    aims = {"holdout": "Prediction: test on held-out rows", "all": "Prediction: train on every row"}
    aims |= {"inference": "Inference: intervals and p-values"} if model.has_inference else {}
    parameters = [
        _field(key, h("input", name=f"param:{key}", placeholder=str(setting.default).lower()))
        for key, setting in model.settings.items()
    ]
    return [
        h(
            "div.fields",
            _choice("aim", "Aim", aims, values["aim"]),
            None if values["aim"] == "inference" and model.has_inference else missing,
            _choice("solver", "Solver", model.solvers, values["solver"]) if len(model.solvers) > 1 else None,
        ),
        h("details", h("summary", "Parameters"), h("div.fields", parameters), id=f"parameters-{name}"),
    ]


def _partners(others: list[str], values: Values) -> Content:
    how = values["partners"] or "matched"
    least = h("input", name="min_parties", type="number", min=2)
    return [
        h(
            "div.fields",
            _choice("partners", "Sites to ask", _PARTNERS, how),
            _field("Fewest sites", least, "To go on with, this one included") if how != "local" else None,
        ),
        h("div.ticks", (_tick(f"with:{name}", name) for name in others), role="group", aria_label="Partners")
        if how == "named"
        else None,
        _tick("wait", "Keep the request open until enough partners have come") if how != "local" else None,
    ]


def read(values: Values) -> dict[str, Any]:
    """The arguments of the API's `train`, which checks them."""

    def under(prefix: str) -> dict[str, str]:
        return {
            key.removeprefix(prefix): text for key, text in values.items() if key.startswith(prefix) and text
        }

    study = {
        "model": values["model"],
        **{key: values[key] for key in ("label", "time", "exposure", "missing", "solver") if values[key]},
        "features": list(under("feature:")),
        "positive": [value.strip() for value in values["positive"].split(",") if value.strip()],
        "params": under("param:"),
        "holdout": values["aim"] == "holdout",
        "inference": values["aim"] == "inference",
    }
    named, least = list(under("with:")), values["min_parties"]
    if values["partners"] == "named" and not named:
        raise UserError("Tick the partners to ask, or let matching find them.")
    if least and not (least.isdecimal() and len(least) < 5):
        raise UserError("The fewest sites must be a whole number, such as 3.")
    partners = {
        "named": named,
        "min_parties": int(least) if least else None,
        "wait": bool(values["wait"]),
        "local": values["partners"] == "local",
    }
    return {"table": values["table"], "study": study, "partners": partners}

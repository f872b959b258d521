"""From an analyst's options to a plan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from p2pnode.chain.contracts import offers
from p2pnode.chain.signing import model_hash
from p2pnode.chain.state import State
from p2pnode.common.names import LOGICAL, fold_name, suggestion
from p2pnode.data.options import Summary
from p2pnode.errors import UserError
from p2pnode.jobs.options import converted, read_options
from p2pnode.models.language.formulas import SITE
from p2pnode.models.language.tokens import names_in
from p2pnode.models.options import OPTIONS, ROLES, Kind, command_for, declared
from p2pnode.models.plan import Column, Evaluated, Plan, column_of, formula_of


class KnownTable(Struct, frozen=True):
    """The table as the requester knows it: its own, or for an analyst, from the offers."""

    summary: Summary
    elsewhere: Mapping[str, Kind] = {}  # the kinds, by folded name, of the columns that are empty in it
    rare: tuple[str, ...] = ()  # columns that most sites lack, and so are no features by default

    def kind(self, name: str) -> Kind:
        kind = self.summary.columns[name]
        return self.elsewhere.get(fold_name(name), "numeric") if kind == "empty" else kind


def make_plan(options: Mapping[str, Any], known: KnownTable) -> Plan:
    """Yet to be checked by the analysis that `options` names as its `model`."""
    model, table = converted(options.get("model"), str, "model"), known.summary
    given = read_options({k: v for k, v in options.items() if k not in ("model", "evaluated")}, OPTIONS)
    for name, value in given.items():
        for other, implied in OPTIONS[name].implies.items() if value else ():
            if given.get(other, implied) != implied:
                words = OPTIONS[other].words[implied].lower()
                raise UserError(f"{OPTIONS[name].typed(name)} means {words}. Leave out the option {other}.")
    offered = {fold_name(name): name for name in table.columns}
    left_out = {fold_name(name): why for name, why in table.left_out.items()}

    def column(typed: str, may_be_empty: bool = False) -> Column:
        key = fold_name(typed)
        if key in left_out:
            raise UserError(f"'{typed}' was left out when {table.name} was shared: {left_out[key]}")
        if key not in offered:
            raise UserError(f"{table.name} has no column '{typed}'. {suggestion(typed, table.columns)}")
        if table.columns[offered[key]] == "empty" and not may_be_empty:
            raise UserError(f"'{typed}' has no values in {table.name}. Fill it in, or name another column.")
        return Column(offered[key], known.kind(offered[key]))

    texts = [value for name, value in given.items() if OPTIONS[name].shape == "text"]
    for name in (name for text in texts for name in names_in(text) if fold_name(name) in left_out):
        column(name)
    evaluated: Evaluated | None = converted(options.get("evaluated"), Evaluated | None, "model")
    inputs = tuple(column(name, may_be_empty=True) for name in table.columns) if texts or evaluated else ()
    sites = [role for role in ("by", "cluster") if fold_name(given.get(role, "")) == SITE not in offered]
    roles = {
        role: Column(SITE, "category") if role in sites else column(given[role])
        for role in ROLES
        if role in given
    }
    for role, chosen in roles.items():
        if chosen.kind not in ROLES[role].kinds:
            raise UserError(f"'{chosen.name}' must be numeric, but {table.name} has it as a category.")
        given[role] = chosen.name if ROLES[role].kinds == ("numeric",) else chosen
    targets = {chosen.name for role, chosen in roles.items() if role != "cluster" or "features" not in given}
    if "formula" in given:
        if "label" in given or "features" in given:
            raise UserError("--formula names the label and the features. Leave out --label and --features.")
        formula = formula_of(given["formula"], inputs)
        features, roles["label"] = tuple(map(column_of, formula.features)), column_of(formula.outcome)
    elif "features" in declared(command_for(model).options):
        names = given.get("features") or [
            name for name in table.columns if name not in {*targets, *known.rare}
        ]
        if not (features := tuple(dict.fromkeys(column(name, may_be_empty=True) for name in names))):
            raise UserError(f"{table.name} has no column left to use as a feature.")
    else:
        features = ()
    if clash := next(
        (each.name for each in features if each.name in targets and "formula" not in given), None
    ):
        raise UserError(
            f"'{clash}' cannot be both a feature and what is modelled. Take it out of --features."
        )
    # An order of one level may have lost its first to the floor.
    used = {
        each.name
        for each in (*features, *map(roles.get, ("label", "by")))
        if each and each.kind == "category"
    }
    if "label" in roles and roles["label"].name in table.labelled:
        used.discard(roles["label"].name)  # 1 = Yes and 2 = No does not make No the event
    if "epsilon" in given:
        used.clear()  # an order shows which levels this site's rows have
    levels = {name: order for name, order in table.orders.items() if name in used and len(order) > 1}

    def variable(typed: str) -> str:
        """A formula's own variables, such as `site`, are checked with the plan."""
        return typed if texts and fold_name(typed) not in offered else column(typed, may_be_empty=True).name

    levels |= {variable(name): each for name, each in given.get("levels", {}).items()}
    if (label := roles.get("label")) and label.kind == "numeric":  # as a column of TRUE and FALSE is
        given["positive"] = _as_numbers(given.get("positive", ()))
        levels = {name: _as_numbers(each) if name == label.name else each for name, each in levels.items()}
    given |= {
        "model": model,
        "features": features,
        "inputs": inputs,
        "evaluated": evaluated and replace(evaluated, hash=hash_of(evaluated)),
        "names_sites": bool(sites),
        "features_named": bool(given.get("features")),
        "levels": levels,
        "bounds": {variable(name): each for name, each in given.get("bounds", {}).items()},
    }
    plan: Plan = converted(given, Plan)
    return plan


def hash_of(evaluated: Evaluated) -> str:
    return model_hash(evaluated.file.encode()).hex() if evaluated.file else ""


def _as_numbers(values: Sequence[str]) -> list[str]:
    return [f"{LOGICAL[value.lower()]:g}" if value.lower() in LOGICAL else value for value in values]


def offered_kinds(state: State) -> dict[str, Kind]:
    """The commonest kind of each column on the network."""
    counts = Counter(column for _, offer in offers.OFFERS.items(state) for column in offer.columns)
    return {c.name: c.kind for c, _ in reversed(counts.most_common()) if c.kind != "empty"}

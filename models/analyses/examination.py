"""What a site finds in its own rows before a model is scored on them: faults, notes and risks."""

from collections import Counter
from itertools import compress

from p2pnode.common.names import counted, quoted
from p2pnode.models import groups
from p2pnode.models.analyses.scored_model import variables_of
from p2pnode.models.errors import RowsError, SiteError
from p2pnode.models.language.formulas import SITE
from p2pnode.models.limits import FLOOR
from p2pnode.models.modelfile import ModelFile
from p2pnode.models.novelty import Novelty
from p2pnode.models.options import ROLES
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import OTHER, Category, Number, Preprocessing, own_risks
from p2pnode.models.preprocessing.local_summary import LocalSummary, summarise
from p2pnode.models.preprocessing.variables import undefined, why_undefined
from p2pnode.models.seam import Batch, Cohort, Rows


def checked_values(plan: Plan, file: ModelFile, rows: Rows[Batch]) -> LocalSummary:
    """The label's summary, unless a formula's variable has no value, or a column has the wrong sign."""
    label, variables = file.preprocessing.label, variables_of(file.preprocessing)
    if faults := rows.fold(lambda found, batch: found + undefined(variables, batch), Counter[str]()):
        raise SiteError(f"At this site, {why_undefined(variables, faults)} Leave them out with --where.")
    signs = {each.name: ROLES[role].sign for role, each in plan.named_roles.items() if role != "label"}
    if isinstance(label, Number):
        signs[label.name] = file.model.label_sign
    return summarise(rows, (label.column,) if label else (), {}, signs)


def examine(plan: Plan, file: ModelFile, rows: Rows[Batch]) -> tuple[list[str], list[str]]:
    """Notes for this site's owner, and the columns that they are on. Raises what would make scores wrong."""
    preprocessing, own = file.preprocessing, checked_values(plan, file, rows)
    try:
        novelty = rows.fold(_noted, file.novelty([each.name for each in preprocessing.features]))
    except RowsError as error:
        raise SiteError(str(error)) from None
    if miscoded := novelty.miscoded():
        hint = (
            "A model with an effect for each site fits no other"
            if SITE in miscoded
            else "Use `share --recode`"
        )
        raise SiteError(f"At this site, {quoted(miscoded)} holds no value that the model knows. {hint}.")
    notes, unfamiliar = [f"At this site, {each}" for each in novelty.warnings()], novelty.unfamiliar()
    label = preprocessing.label

    if isinstance(label, Category) and (note := _unknown_labels(label, own)):
        return [*notes, note], [*unfamiliar, label.name]
    return notes, unfamiliar


def _unknown_labels(label: Category, own: LocalSummary) -> str:
    """A note, if a few rows have them. More are a fault."""
    tally = own.columns[label.name].tally or Counter()
    if not (unknown := [name for name in tally if label.place(name) is None]):
        return ""
    rows, level = sum(tally[name] for name in unknown), label.levels[label.other]
    told = f"At this site, {label.name!r} is {quoted(unknown, 3)} in {counted(rows, 'row')}"
    gathers = level == OTHER or level.startswith("not ")  # as it did in training
    if rows >= (own.rows if gathers else min(FLOOR, own.rows)):
        raise SiteError(f"{told}, and the model knows {quoted(label.levels)}. Use `share --recode`.")
    return f"{told}, which count as {level!r}."


def dominant_values(preprocessing: Preprocessing, rows: Rows[Batch], count: int) -> list[str]:
    """Such a value would be most of the errors, or of the scores' variance."""
    numbers = [each for each in (*preprocessing.features, preprocessing.label) if isinstance(each, Number)]
    own = summarise(rows, tuple(each.column for each in numbers), {}, {}).columns
    return [risk for name, each in own.items() for risk in own_risks.dominant_value(name, each, count)]


def small_classes(preprocessing: Preprocessing, rows: Rows[Batch], cohort: Cohort | None) -> list[str]:
    """With no cohort, all that may turn out to be."""
    if not isinstance(label := preprocessing.label, Category):
        return []
    own = rows.add_up(label.tally)
    few = (own > 0) & (own < FLOOR) & (cohort is None or ~groups.meet_floor(own, cohort, or_empty=True))
    return [own_risks.small_class(label.name, level) for level in compress(label.levels, few)]


def _noted(novelty: Novelty, batch: Batch) -> Novelty:
    novelty.add(batch)
    return novelty

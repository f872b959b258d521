"""A site's rows with the columns that a plan works out, and the faults that this can bring to light."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from p2pnode.models.errors import SiteError
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing.variables import undefined, why_undefined, with_variables
from p2pnode.models.seam import Batch, Site, SiteRows


def mapped(site: Site, change: Callable[[Batch], Batch]) -> Site:
    rows = site.rows
    changed = replace(
        rows,
        train=rows.train.map(change),
        test=rows.test.map(change),
        excluded=[each.map(change) for each in rows.excluded],
    )
    return replace(site, rows=changed)


def derived(plan: Plan, site: Site) -> Site:
    variables, read = plan.variables, {each.name for each in plan.query.columns}
    if variables.keys() <= read:
        return site
    for name, node in variables.items():
        if node.type == "truth" and site.rows.verbatim.intersection(node.columns):
            raise SiteError(f"{name} compares a column that is shared with --verbatim. Use it as a term.")
    return mapped(site, partial(with_variables, variables, site.rows.verbatim, site.name))


def fault(plan: Plan, rows: SiteRows) -> str:
    """Why some variable has no value in rows that have all its columns, for this site's owner."""
    variables = {name: node for name, node in plan.variables.items() if node.op != "column"}
    found = Counter[str]()
    for part in (rows.train, rows.test) if variables else ():
        found = part.fold(lambda before, batch: before + undefined(variables, batch), found)
    return why_undefined(variables, found) if found else ""


def checked(plan: Plan, site: Site) -> Site:
    """As `derived`, if every variable has its values. A private job may not stop for its rows."""
    site = derived(plan, site)
    if plan.epsilon is None and (why := fault(plan, site.rows)):
        raise SiteError(
            f"At this site, {why} No row is dropped for that. Correct them, leave them out with --where, or "
            "change the formula, as to log(x + 1)."
        )
    return site

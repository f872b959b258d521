"""A site's raw rows as a model's fit and its evaluation see them."""

from functools import partial

from p2pnode.models.evaluation import Scored
from p2pnode.models.model import Model, Parameters, Training
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.preprocessing import Preprocessing
from p2pnode.models.preprocessing.prepared import Scaled
from p2pnode.models.seam import Batch, Cohort, Rows, Site
from p2pnode.models.settings import defaults


def training_of(plan: Plan, model: Model, prepared: Scaled, site: Site, cohort: Cohort) -> Training:
    return Training(
        plan=plan,
        settings=defaults(model.settings) | plan.params,
        preprocessing=prepared.preprocessing,
        rows=site.rows.train.map(
            partial(prepared.preprocessing.transform, roles=plan.roles, compact=model.compact)
        ),
        count=prepared.rows,
        own_count=prepared.own_rows,
        roles=prepared.roles,
        cohort=cohort,
        secret=site.secret,
        progress=site.owner.progress,
        reached=site.owner.reached if site.one_owner else None,
        earlier=site.earlier,
    )


def fitted_use(model: Model, preprocessing: Preprocessing) -> LabelUse:
    """How a model with a label reads it, once the joint rows have settled "either"."""
    return "event" if model.label == "event" else "classes" if preprocessing.classes else "number"


def score(
    plan: Plan, model: Model, preprocessing: Preprocessing, parameters: Parameters, rows: Rows[Batch]
) -> Rows[Scored]:
    return rows.map(
        lambda batch: model.score(
            preprocessing, parameters, preprocessing.transform(batch, plan.roles, model.compact)
        )
    )

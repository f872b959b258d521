"""Was it worth joining? The joint model beside one of this site's rows alone, on its held-out rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from p2pnode.models.analyses.training import score, training_of
from p2pnode.models.errors import ModelError
from p2pnode.models.local_cohort import LocalCohort
from p2pnode.models.model import Model
from p2pnode.models.modelfile import ModelFile
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Category, Preprocessing, take
from p2pnode.models.preprocessing.prepared import Needs, Scaled
from p2pnode.models.preprocessing.standardise import prepare
from p2pnode.models.rows import count_rows
from p2pnode.models.seam import Site
from p2pnode.models.stopping import unheard

MAX_LOCAL_ROWS = 50_000  # a larger site fits its own model on an even sample


def compare(plan: Plan, site: Site, joint: ModelFile) -> dict[str, Any]:
    model, notes, local = joint.model, [], None
    scored = score(plan, model, joint.preprocessing, joint.parameters, site.rows.test)
    metrics = model.evaluate(joint.preprocessing, scored, LocalCohort()).metrics
    every = math.ceil(count_rows(site.rows.train) / MAX_LOCAL_ROWS)
    if every > 1:
        sample = site.rows.train.map(lambda batch: take(batch, np.arange(0, batch.size, every)))
        site = structs.replace(site, rows=structs.replace(site.rows, train=sample))
        notes.append(f"This site's own model was fitted on one in {every} of its training rows.")
    try:
        local = _score_alone(plan, model, joint.preprocessing, site)
    except ModelError as error:
        notes.append(f"This site's rows alone give no model. {error}")
    return {"joint": metrics, "local": local, "notes": notes}


def _score_alone(plan: Plan, model: Model, joint: Preprocessing, site: Site) -> dict[str, Any]:
    plan = structs.replace(plan, solver="auto" if "auto" in model.solvers else plan.solver)
    # A column of no use at this site is dropped, and rows that were left out need no second count.
    plan = structs.replace(plan, features_named=bool(plan.formula))
    site = structs.replace(site, rows=structs.replace(site.rows, excluded=()))
    cohort, label = LocalCohort(), joint.label
    if isinstance(label, Category):
        # The classes stay the joint ones, so that both models answer the same question.
        levels = {name: named for name, named in plan.levels.items() if name != label.name}
        unlabelled = structs.replace(plan, label=None, levels=levels)
        found: Scaled = prepare(unlabelled, site, cohort, Needs(label="none", encoding=model.encoding))
        own_label = structs.replace(label, counts=tuple(map(int, site.rows.train.add_up(label.tally))))
        own = structs.replace(found.preprocessing, label=own_label, threshold=joint.threshold)
        found = structs.replace(found, preprocessing=own)
    elif label is None:  # distances compare only in the same units
        rows = count_rows(site.rows.train)
        found = Scaled(preprocessing=joint, rows=rows, own_rows=rows)
    else:
        found = prepare(plan, site, cohort, Needs(label="number", encoding=model.encoding))
    training, own = training_of(plan, model, found, site, cohort), found.preprocessing
    fit = model.fit(replace(training, progress=unheard, private=True))
    return model.evaluate(own, score(plan, model, own, fit.parameters, site.rows.test), cohort).metrics

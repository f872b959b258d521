"""A curious member with real rows: the jobs that it runs, and all that it receives in them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from p2pnode.models import modelfile
from tests.models.frames import adult
from tests.models.helpers import Run, Watched, heart, to_batch, train

# For each table: a label of two classes, a count and a time.
LABELS = {
    "adult": ("income", "hours-per-week", "age"),
    "heart": ("disease", "thalach", "age"),
    "cnsim": ("GENDER", "PM_BMI_CATEGORICAL", "PM_BMI_CONTINUOUS"),
}


def sites_of(data, name, rows=500):
    """The member's own table comes first."""
    if name == "heart":
        return [pd.concat(parts, ignore_index=True) for parts in zip(*heart(data), strict=True)]
    if name == "cnsim":
        files = sorted((data / "cnsim").glob("CNSIM?.csv"))
        return [pd.read_csv(each, index_col=0).rename(columns=str.strip).dropna()[:rows] for each in files]
    whole = adult(data)
    return [whole[at::3][:rows] for at in range(3)]


@dataclass
class Job:
    frames: list
    run: Run
    meeting: Watched

    def less_own(self, what):
        """Each total of this kind, without the member's own part."""
        return [others for _, others in self.meeting.views(what)]

    @cached_property
    def preprocessing(self):
        return modelfile.load(self.run.document).preprocessing

    @cached_property
    def theirs(self):
        """The partners' rows as the model sees them, by which a guess is judged."""
        return self.preprocessing.transform(to_batch(pd.concat(self.frames[1:])))


def job(frames, model, label=None, **options):
    meeting = Watched(len(frames))
    return Job(frames, train(frames, model, label, meeting=meeting, **options), meeting)


def default_job(frames, name, model, **options):
    classes, count, time = LABELS[name]
    if model == "cox":  # with a penalty, since some levels have no event
        event = (str(frames[0][classes].max()),)
        return job(frames, model, classes, time=time, positive=event, params={"alpha": 1}, **options)
    label = {"stats": None, "kmeans": None, "logistic": classes, "boosted-trees": classes, "mlp": classes}
    return job(frames, model, label.get(model, count), **options)


def few(counts):
    """How many are of 1 to 4 rows."""
    return sum(int(((each > 0.5) & (each < 4.5)).sum()) for each in map(np.asarray, counts))

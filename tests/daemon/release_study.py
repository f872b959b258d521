"""`python -m tests.daemon.release_study` keeps a node that has run a study, in released_study/VERSION.tar.xz.

It has also run a private job, and changed its key. Beside it are its backup, its chain's export, the files
that it saved, and a journal with totals in it. Every later release must open them all, so those of a version
that has shipped are never written again.
"""

import json
import shutil
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from p2pnode.cohort.journal import Journal
from p2pnode.models import modelfile
from p2pnode.mpc.operations import Seat, Sum
from p2pnode.version import VERSION
from tests.daemon.tables import LOGISTIC, save, table
from tests.daemons import Sites, eventually
from tests.models.helpers import to_batch

RELEASED = Path(__file__).with_name("released_study")
OPEN_JOB, LOST_JOB = b"open" * 4, b"lost" * 4
TOTALS = [np.arange(3.0), np.arange(9_000.0) % 7]  # one in the database, and one in a file

_COLUMNS = 'features = "u,v,ward"'
MODELS = {
    "trees": f'model = "boosted-trees"\nlabel = "y"\n{_COLUMNS}\nparams = {{max_iter = 3}}',
    "network": f'model = "mlp"\nlabel = "cost"\n{_COLUMNS}\nparams = {{max_iter=3, hidden_layer_sizes=3}}',
    "clusters": 'model = "kmeans"\nfeatures = "u,v"\nparams = {n_clusters = 2, n_init = 1}',
    "hazards": f'model = "cox"\nlabel = "y"\ntime = "days"\n{_COLUMNS}',
    "spline": 'model = "gamma"\nformula = "days ~ ward + rcs(u, 3)"',
}


def patients(seed, rows):
    random = np.random.default_rng([seed, 1])
    wards, days = random.choice(["Day", "ICU", "Süd"], rows), random.integers(1, 90, rows)
    return table(seed, rows).round(2).assign(ward=wards, days=days)


def predictions(path):
    """For rows that include a gap and an unseen level."""
    rows = pd.DataFrame(
        {"u": [-1.5, 0.1, 1.2, 0.4], "v": [2.0, np.nan, -3.0, 0.5], "ward": ["Day", "Süd", "ICU", "new"]}
    )
    model = modelfile.load(path.read_bytes())
    return model.predict(to_batch(rows, model.kinds))


def write_journal(path):
    seat = Seat.of(b"a" * 32, [b"a" * 32, b"b" * 32])
    with closing(Journal(path)) as journal:
        for step, total in enumerate(TOTALS):
            journal.contribute(OPEN_JOB, step, b"tag", Sum(seat, f"total {step}", total, 8, 0))
            journal.record(OPEN_JOB, step, bytearray(total.astype("<f8").tobytes()))
        journal.mark_lost([LOST_JOB])


def work(sites, kept):
    """The jobs, and what the node then answers."""
    (a,) = sites.add("a")
    others = sites.add("b", "c", options=["--no-listen"])  # so that the kept node has no one to dial
    files = save(sites.folder, [patients(seed, 100) for seed in range(3)])
    patients(9, 30).to_csv(test := kept / "test.csv", index=False)
    trust = "--trust", "members", "--trust-exact", "a,b,c", "--budget", "9"
    sites.share_all([(files[0], "--test", test), *files[1:]], *trust)
    shutil.copy(files[0], kept)

    def result(job):
        def ended():
            for site in (a, *others):
                if site.job(job)["needs_approval"]:
                    site.approve(job)
            return a.job(job)["state"] in ("done", "failed")

        eventually(ended)
        return a.json("result", job)

    blocks = (f'[[analysis]]\nname = "{name}"\ncommand = "train"\n{body}\n' for name, body in MODELS.items())
    (kept / "study.toml").write_text('table = "t"\n' + "".join(blocks))
    results = {
        "study": result(a.json("study", kept / "study.toml", "--detach")["job"]),
        "stats": result(a.begin(model="stats", features=["u", "ward"])),
        "private": result(a.begin(**LOGISTIC, positive="1", features=["u"], epsilon=5)),
    }
    for name, found in results.items():
        a.run("result", found["job"], "--out", kept / f"{name}.json")
    for name in MODELS:
        a.run("result", results["study"]["job"], "--analysis", name, "--out", kept / f"{name}.json")
    eventually(lambda: not a.call("status")["open_jobs"])
    a.run("key", "rotate")
    a.run("chain", "export", kept / "chain.export")
    a.run("backup", kept / "backup")
    return {
        "results": results,
        "released": {name: a.job(found["job"])["released"] for name, found in results.items()},
        "predictions": {name: predictions(kept / f"{name}.json") for name in (*MODELS, "private")},
        "folds": a.run("folds", "t", "--cv", 5),
        "status": a.call("status"),
    }


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        (kept := Path(scratch, "kept")).mkdir()
        with Sites(Path(scratch)) as sites:
            (kept / "answers.json").write_text(json.dumps(work(sites, kept)))
        write_journal(kept / "journal.db")
        RELEASED.mkdir(exist_ok=True)
        with tarfile.open(RELEASED / f"{VERSION}.tar.xz", "w:xz") as archive:
            for path in (sites.daemons[0].home.folder, *sorted(kept.iterdir())):
                archive.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    main()

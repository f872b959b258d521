"""`python -m tests.daemon.release [NAME]` keeps a node that has worked, in tests/daemon/released.

Every later release must open it, so none is ever written again.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from p2pnode.version import VERSION
from tests.daemon.tables import LOGISTIC, save, table
from tests.daemons import Sites

RELEASED = Path(__file__).with_name("released")


def main(name=VERSION):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with Sites(folder) as sites:
            (a,) = sites.add("a")
            sites.add("b", "c", options=["--no-listen"])  # so that the kept node has no one to dial
            files = save(folder, [table(seed, 40).round(3) for seed in range(3)])
            sites.share_all(files, "--trust", "a,b,c", "--trust-exact", "a,b,c", "--exclude", "cost")
            job = a.begin(**LOGISTIC)
            answers = {
                "result": a.result(job),
                "released": a.job(job)["released"],
                "status": a.call("status"),
                "trust_changes": a.call("trust_changes"),
            }
            a.run("result", job, "--out", folder / "model.json")
            a.run("block", "c")
        (folder / "answers.json").write_text(json.dumps(answers))
        RELEASED.mkdir(exist_ok=True)
        with tarfile.open(RELEASED / f"{name}.tar.xz", "x:xz") as archive:
            for path in (a.home.folder, files[0], folder / "model.json", folder / "answers.json"):
                archive.add(path, path.name)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Installing the example plug-in into a folder of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "sgd-plugin"


def install_example(folder):
    """With pip, offline. Gives the folder to put on PYTHONPATH."""
    source, target = shutil.copytree(EXAMPLE, folder / "source"), folder / "installed"
    offline = [
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-cache-dir",
        "--disable-pip-version-check",
    ]
    command = [sys.executable, "-m", "pip", "install", *offline, "--target", target, source]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return target


def add_package(folder, name, entry_points, code=""):
    """A package as an installer leaves it."""
    about = folder / f"{name}-1.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[p2pnode.models]\n{entry_points}\n")
    (folder / f"{name}.py").write_text(code)


# The joint mean of the label. {declared} is what it tells the owners, and {work} is done before its one sum.
MEAN = """
import numpy as np
from p2pnode.models.model import Fit, Model
from p2pnode.models.seam import Release

class Mean(Model):
    label = "number"

    def disclosures(self, plan):
        return {declared}

    def fit(self, training):
        {work}
        own = training.rows.add_up(lambda table: table.y.sum(keepdims=True))
        total = training.cohort.sum("label total", own, magnitude=40, precision=40)
        mean = training.cohort.agree("mean", total / training.count, lambda theirs: theirs[0] != 0)
        return Fit({{"mean": mean}}, 1, True)

    def predict(self, preprocessing, parameters, table):
        return np.full(len(table.x), parameters["mean"][0])
"""
DECLARED = '[Release("label total", "The label total."), Release("mean", "Its mean.", "agree")]'


def add_mean(folder, name, declared=DECLARED, work="pass"):
    add_package(folder, name, f"{name} = {name}:Mean", MEAN.format(declared=declared, work=work))

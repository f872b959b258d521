"""Small made-up tables for the daemon tests."""

import numpy as np
import pandas as pd


def table(seed, rows=80, shift=0.0):
    rng = np.random.default_rng(seed)
    u, v = rng.normal(shift, 1, rows), rng.normal(0, 2, rows)
    sick = rng.random(rows) < 1 / (1 + np.exp(v / 2 - (u - shift)))
    return pd.DataFrame(
        {"u": u, "v": v, "cost": 3 + 2 * u - v + rng.normal(0, 1, rows), "y": sick.astype(int)}
    )


def save(folder, frames):
    paths = [folder / f"table-{number}.csv" for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        frame.to_csv(path, index=False)
    return paths


def consortium(sites, names, *options):
    """Running sites that each share a table as `t`; and their files."""
    nodes = sites.add(*names)
    files = save(sites.folder, [table(seed, shift=seed) for seed in range(len(nodes))])
    sites.share_all(files, *options)
    return nodes, files


LOGISTIC = {"model": "logistic", "label": "y"}
# Runs until it is stopped.
SLOW = {**LOGISTIC, "solver": "local-gd", "params": {"learning_rate": 1e-6, "max_iter": 100_000}}

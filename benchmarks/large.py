"""Large sites: against pooled scikit-learn, and on a table that streams from disk."""

import time
from collections.abc import Sequence
from pathlib import Path

import duckdb
import numpy as np

from benchmarks.common import Options, below, duration, print_table, scratch
from benchmarks.daemons import idle_memory, megabytes, peak_memory, share, train
from p2pnode.demo.consortium import Consortium

TOLERANCE = 1e-8
PARTNER_ROWS = 10_000
STREAMED_ROWS = 2_000_000, 4_000_000, 40_000_000  # the first is small enough to be kept in memory


def write_site(folder: Path, site: int, rows: int, columns: int) -> Path:
    """Uniform columns whose centre and scale differ by site, and a label that is logistic in them."""

    def uniform(column: int) -> str:
        return f"(hash(hash(range * 64 + {column} + {site << 40})) / 2.0**64)"

    features = ", ".join(f"({uniform(j)} + {site / 10}) * {1 + j % 7} AS x{j}" for j in range(columns))
    score = " + ".join(f"x{j} * {(-1) ** j * 1.5 / (1 + j % 7)}" for j in range(columns))
    path = folder / f"site-{site}.parquet"
    duckdb.execute(
        f"COPY (SELECT * EXCLUDE u, (u < 1 / (1 + exp({score})))::INTEGER AS y "
        f"FROM (SELECT {features}, {uniform(columns)} AS u FROM range({rows}))) TO ? (FORMAT parquet)",
        [str(path)],
    )
    return path


def pooled(options: Options) -> None:
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    rows, names = round(1_000_000 * options.scale), [f"x{j}" for j in range(50)]
    with scratch() as folder:
        files = [write_site(folder, site, rows, len(names)) for site in range(3)]
        with Consortium(folder) as consortium:
            daemons = consortium.add("a", "b", "c")
            sharing = max(share(daemon, "t", file) for daemon, file in zip(daemons, files, strict=True))
            ours, result = train(daemons, "t", "y", "--no-holdout", "--param", f"tol={TOLERANCE}")
            idle = idle_memory(daemons)
        table = duckdb.read_parquet(list(map(str, files))).fetchnumpy()
    x, y = np.column_stack([table.pop(name) for name in names]), table["y"]
    start = time.perf_counter()
    x = StandardScaler().fit_transform(x)
    scaled = time.perf_counter()
    model = LogisticRegression(solver="newton-cholesky", tol=TOLERANCE).fit(x, y)
    end = time.perf_counter()
    difference = np.abs([result["coef"][name] * result["std"][name] for name in names] - model.coef_[0]).max()
    print_table(
        f"Logistic regression on three sites of {rows:,} rows by {len(names)} columns",
        ("What", "Measured", "Target"),
        [
            ("`share`, one site", duration(sharing), ""),
            (f"`train`, {result['rounds']} rounds and metrics", duration(ours), ""),
            (f"scikit-learn in memory, {model.n_iter_[0]} iterations", duration(end - scaled), ""),
            ("The same with `StandardScaler`", duration(end - start), ""),
            ("`train` / the fit alone", *below(ours / (end - scaled), 1.5, "{:.2f}".format)),
            ("Largest difference in standardised coefficients", f"{difference:.0e}", ""),
            ("Idle again, resident", *idle),
        ],
    )


def streaming(options: Options) -> None:
    head = "Rows", "`share`", "`train`", "Rounds", "Both, a million rows", "Peak resident", "Target"
    sizes = [round(rows * options.scale) for rows in STREAMED_ROWS]
    print_table(
        f"One site of 20 columns, with two partners of {PARTNER_ROWS:,} rows", head, map(_stream, sizes)
    )


def _stream(rows: int) -> Sequence[object]:
    with scratch() as folder, Consortium(folder) as consortium:
        *partners, large = daemons = consortium.add("a", "b", "large")
        for site, partner in enumerate(partners):
            share(partner, "t", write_site(folder, site, PARTNER_ROWS, 20))
        file = write_site(folder, 2, rows, 20)
        with peak_memory(large) as peak:
            sharing = share(large, "t", file)
            training, result = train(daemons, "t", "y")
    times = (
        duration(sharing),
        duration(training),
        result["rounds"],
        duration((sharing + training) * 1e6 / rows),
    )
    return f"{rows:,}", *times, *below(peak.size, 500e6, megabytes)

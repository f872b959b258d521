"""The demo command: a whole consortium on this machine, for one job."""

import os
import re
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from msgspec.structs import replace

from p2pnode.cli.common import json_option, tell
from p2pnode.cli.following import out_option, wait_for_result
from p2pnode.cli.options import analysis_options, model_option
from p2pnode.cli.reading import demo_options
from p2pnode.common.names import fold_name
from p2pnode.data.options import ReadOptions, Summary
from p2pnode.errors import UserError
from p2pnode.jobs.options import Partners
from p2pnode.models.options import TrainOptions

if TYPE_CHECKING:
    from p2pnode.demo.consortium import Daemon

TABLE = "demo"


def _site_names(files: list[Path]) -> list[str]:
    names = [re.sub(r"[^A-Za-z0-9]+", "-", file.stem).strip("-").lower()[:40] for file in files]
    usable = len(set(names) - {"", "members"}) == len(names)
    return names if usable else [f"site-{number}" for number in range(1, len(files) + 1)]


def _share(daemon: "Daemon", file: Path, reading: ReadOptions) -> Summary:
    try:
        shared = daemon.client.call(
            "share", name=TABLE, path=str(file), options=reading, same_owner=["members"]
        )
    except UserError as error:
        raise UserError(f"At {daemon.name}: {error}") from None
    daemon.client.publish(TABLE, tell)
    return msgspec.convert(shared, Summary)


def _suitable_model(options: dict[str, Any], table: Summary) -> str:
    from p2pnode.demo.sites import read_columns

    if "formula" in options:
        raise click.UsageError("With --formula, name the model too, as in --model linear.")
    if "label" not in options:
        raise click.UsageError("Name the column to predict with --label.")
    kinds = {fold_name(name): kind for name, kind in table.columns.items()}
    if options.get("positive") or kinds.get(fold_name(options["label"])) != "numeric":
        return "logistic"
    (values,) = read_columns(table, {options["label"]: "numeric"}).values()
    return "logistic" if len(set(values) - {None}) <= 2 else "linear"


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@model_option
@analysis_options(TrainOptions)
@demo_options
@out_option
@json_option
def demo(
    files: tuple[str, ...],
    model: str | None,
    options: dict[str, Any],
    partners: Partners,
    reading: ReadOptions,
    out: Path | None,
    as_json: bool,
) -> None:
    """Run one job on real daemons on this machine, one for each file, then clean up.

    One file is dealt out to three sites. With none, three sites hold scikit-learn's breast cancer data.
    The options for reading apply to every file.
    """
    from p2pnode.demo import sites
    from p2pnode.demo.consortium import Consortium

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the daemons are stopped too
    with (
        tempfile.TemporaryDirectory(prefix="p2pnode-demo-") as temporary,
        Consortium(Path(temporary)) as network,
    ):
        paths = [Path(os.path.abspath(file)) for file in files]
        names = _site_names(paths) if len(paths) > 1 else sites.NAMES
        tell(f"Starting {len(names)} daemons on loopback: {', '.join(names)}")
        daemons = network.add(*names)
        if not paths:
            paths = sites.breast_cancer(network.folder)
            if model not in ("kmeans", "stats") and "formula" not in options:
                options.setdefault("label", sites.CANCER_LABEL)
        elif len(paths) == 1:
            paths, reading = sites.deal(_share(daemons[0], paths[0], reading), network.folder)
            daemons[0].client.call("unshare", name=TABLE)  # or its settings would apply a second time
        with ThreadPoolExecutor() as pool:
            shared = list(pool.map(_share, daemons, paths, repeat(reading)))
        for daemon, table in zip(daemons, shared, strict=True):
            tell(f"{daemon.name} offers {table.rows:,} rows, which stay with it")
        options["model"] = model or _suitable_model(options, shared[0])
        if not (partners.named or partners.parties or partners.min_parties or partners.local):
            partners = replace(partners, parties=len(daemons))
        client = daemons[0].client
        job = client.call("train", table=TABLE, study=options, partners=partners)
        wait_for_result(client, job["job"], out, as_json)


commands = [demo]

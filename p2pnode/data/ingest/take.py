"""Take a snapshot: read the file, decide what to offer, and sketch the rows."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from p2pnode.child import parent
from p2pnode.common.names import fold_name
from p2pnode.data.cluster.client import Cluster
from p2pnode.data.ingest.child import ReadRequest
from p2pnode.data.ingest.notes import notes_on
from p2pnode.data.ingest.writer import write_rows
from p2pnode.data.options import EXCLUDED, Offered, ReadOptions, Summary
from p2pnode.data.reading import spellings
from p2pnode.data.reading.source import Progress
from p2pnode.data.reading.table import TableProfile
from p2pnode.data.reading.verdict import check_numeric, holds_codes, kind_of, why_left_out
from p2pnode.data.recipe import Recipe
from p2pnode.data.served.sketch import encode
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.blocks import DiskBlocks
from p2pnode.data.snapshots.selection import sketch_block
from p2pnode.data.snapshots.snapshot import Part, Snapshot, Stored
from p2pnode.errors import UserError


class _Read(NamedTuple):
    survey: TableProfile
    options: ReadOptions  # with what the file showed that they need
    part: Part
    left_out: dict[str, str]
    held: int


def take_for_parent(request: ReadRequest) -> None:
    take(request, partial(parent().notify, "advance"))


def take(request: ReadRequest, progress: Progress = lambda _: None) -> None:
    """Fill the request's folder with a snapshot."""
    folder, recipe, options = Path(request.folder), request.recipe, request.recipe.options
    if sum(map(bool, (options.test, options.holdout == "last", options.holdout_by))) > 1:
        raise UserError(
            "--test, --holdout last and --holdout-by each choose the test rows. Give one of them."
        )
    with Cluster(options.dask) if options.dask else nullcontext() as cluster:
        main = _read(request.path, recipe, folder / "rows", cluster, request.whole_lines, progress)
        _check_split(main)
        kinds = recipe.kinds or {column.name: column.kind for column in main.part.columns}
        test = None
        if options.test:
            like_main = structs.replace(recipe, options=main.options, kinds=kinds, scheme=main.survey.scheme)
            try:
                test = _read(options.test, like_main, folder / "test", cluster, False, progress).part
            except UserError as error:
                raise UserError(f"In the test file {options.test}: {error}") from None
    snapshot = Snapshot(
        version=snapshots.VERSION,
        summary=_summary(request, main, kinds, test),
        scheme=main.survey.scheme,
        main=main.part,
        test=test,
        whole_lines=request.whole_lines or main.survey.ended,
    )
    snapshots.save(folder, snapshot)


def _check_split(main: _Read) -> None:
    options = main.options
    # Only a test file may lack it. A followed one would have its rows known by their places.
    if options.id and not any(rule.identifies for rule in main.survey.excluded):
        raise UserError(f"The file has no column {options.id}, which --id names. Put it back.")
    if options.holdout_by and main.held == main.part.rows:
        raise UserError(
            f"{options.holdout_by} has so few groups that all are held out. Choose a finer column."
        )


def _summary(request: ReadRequest, main: _Read, kinds: dict[str, Offered], test: Part | None) -> Summary:
    survey, rows = main.survey, main.part.rows
    by_position = {rule.position: rule for rule in survey.rules}
    # Under the names that were offered, which a followed file may now write in another case.
    rules = {name: by_position[each.position] for name, each in zip(kinds, main.part.columns, strict=True)}
    tallies = {name: survey.tallies[rule.position] for name, rule in rules.items()}
    categories = [name for name, kind in kinds.items() if kind == "category"]
    orders = {name: spellings.ordered_levels(rules[name], tallies[name]) for name in categories}
    return Summary(
        name=request.name,
        rows=rows,
        test_rows=test.rows if test else main.held,
        columns=kinds,
        left_out=main.left_out,
        notes=list(notes_on(survey, kinds, main.options, main.held)),
        gaps={name: rows - tally.filled for name, tally in tallies.items() if tally.filled < rows},
        verbatim=[name for name, rule in rules.items() if rule.verbatim],
        orders={name: order for name, order in orders.items() if order},
        labelled=[name for name in categories if rules[name].found.labels],
        path=request.path,
        read_as=survey.read_as,
        options=main.options,
    )


def _read(
    path: str, recipe: Recipe, folder: Path, cluster: Cluster | None, whole_lines: bool, progress: Progress
) -> _Read:
    read = (
        cluster.survey
        if cluster
        else partial(write_rows, folder=folder, whole_lines=whole_lines, progress=progress)
    )
    survey, recipe = _survey(partial(read, path), recipe)
    part, left_out = _decide(survey, recipe, folder)
    every, settled = range(len(part.columns)), structs.replace(recipe, scheme=survey.scheme)
    blocks = cluster.blocks(part, settled, every) if cluster else DiskBlocks(folder.parent, part, every)
    sums = blocks.each(partial(sketch_block, len(every), recipe.options, part.rows))
    sketches, held = next(sums)
    for more, more_held in sums:
        sketches, held = sketches + more, held + more_held
    (folder / "sketches").write_bytes(encode(sketches))
    return _Read(survey, recipe.options, part, left_out, held)


def _survey(read: Callable[[Recipe], TableProfile], recipe: Recipe) -> tuple[TableProfile, Recipe]:
    """Read the table, and once more if the whole of it shows that its first chunks were taken wrongly."""
    survey = read(recipe)
    tallied = [(rule, survey.tallies[rule.position]) for rule in survey.rules]
    offered = [(rule, tally) for rule, tally in tallied if not why_left_out(rule, tally)]
    # Chunks that held only numbers have lost their spelling.
    texts = [rule.name for rule, tally in offered if tally.plain and kind_of(rule, tally) == "category"]
    codes = []
    recodes = []
    if recipe.kinds is None:
        codes = [rule.name for rule, tally in offered if holds_codes(rule, tally)]
        recodes = [text for rule, tally in offered for text in spellings.spared_spellings(rule, tally)]
    if not (texts or codes or recodes):
        return survey, recipe
    options = recipe.options
    if recodes:
        options = structs.replace(options, recode=(*(options.recode or ()), *recodes))
    codes += [rule.name for rule in survey.rules if rule.coded]
    recipe = structs.replace(recipe, options=options, texts=tuple(texts), codes=tuple(codes))
    return read(recipe), recipe


def _decide(survey: TableProfile, recipe: Recipe, folder: Path) -> tuple[Part, dict[str, str]]:
    folder.mkdir(mode=0o700, exist_ok=True)
    columns = []
    left_out = {r.name: "identifies the rows (--id)" if r.identifies else EXCLUDED for r in survey.excluded}
    for rule in survey.rules:
        tally = survey.tallies[rule.position]
        if why := why_left_out(rule, tally):
            if rule.named or tally.filled:
                left_out[rule.name] = why
            (folder / str(rule.position)).unlink(missing_ok=True)
            continue
        kind = kind_of(rule, tally)
        if kind == "numeric":
            check_numeric(rule, tally)
        spellings.check_changes(rule, tally)
        spellings.check_levels(rule, tally)
        levels = survey.levels.get(rule.position, [])
        columns.append(Stored(rule.name, fold_name(rule.source), rule.position, kind, levels))
    if all(column.kind == "empty" for column in columns) and recipe.kinds is None:
        reasons = "; ".join(f"{name} {why}" for name, why in list(left_out.items())[:5]) or "all are empty"
        raise UserError(
            f"No column is left to offer: {reasons}. If the columns ran together, give --separator; if "
            "notes stand above the header, --skip-rows."
        )
    return Part(folder.name, survey.rows, columns, survey.files, survey.spans), left_out

"""What `share` points out to the owner alone."""

import shlex
from collections.abc import Iterator

from p2pnode.common.names import counted, listed
from p2pnode.data.options import Offered, ReadOptions
from p2pnode.data.reading.column import ColumnRule
from p2pnode.data.reading.hints import na_is_a_level, twin_levels
from p2pnode.data.reading.spellings import folded_together
from p2pnode.data.reading.table import TableProfile
from p2pnode.data.reading.tally import ColumnTally
from p2pnode.data.reading.verdict import limit_advice, recode_option


def notes_on(
    survey: TableProfile, offered: dict[str, Offered], options: ReadOptions, held: int
) -> Iterator[str]:
    yield from survey.notes
    # A change to every column is expected to miss most of them.
    wildcard = any(text.startswith(("*=", "*:")) for text in (options.na or ()) + (options.recode or ()))
    tallied = [(rule, survey.tallies[rule.position]) for rule in survey.rules]
    for rule, tally in tallied:
        if rule.name in offered:
            if offered[rule.name] == "numeric":
                yield from _on_numbers(rule, tally, options)
            elif offered[rule.name] == "category":
                yield from _on_levels(rule, tally, survey.rows)
            for old in [] if wildcard else sorted(rule.changes.keys() - {old for old, _ in tally.met}):
                yield f"No cell of {rule.name} is {old!r}, so nothing was changed."
    if labelled := [rule.name for rule, _ in tallied if rule.coded and rule.found.labels]:
        yield f"Offered as categories, by their value labels: {listed(labelled)}. --numeric gives the codes."
    ordered = [rule.name for rule, tally in tallied if tally.glance and tally.glance.ordered]
    if ordered and not (options.test or options.holdout or options.holdout_by):
        yield (
            f"The rows look ordered in time, to judge by {ordered[0]}. "
            "A scattered fifth would flatter a model that forecasts: consider --holdout last."
        )
    if options.holdout_by and not held:
        yield f"{options.holdout_by} has so few groups that none is held out."


def _on_numbers(rule: ColumnRule, tally: ColumnTally, options: ReadOptions) -> Iterator[str]:
    name = shlex.quote(rule.name)
    if tally.glance and tally.glance.note:
        yield tally.glance.note
    if options.decimal and rule.mark not in ("", options.decimal):
        yield f"{rule.name} shows that its own decimal mark is {rule.mark!r}, and was read so."
    if tally.padded and not rule.numeric:
        yield (
            f"{rule.name} is offered as numbers, though {next(iter(tally.padded))} has a leading zero. "
            f"If it holds codes, give --verbatim {name}."
        )
    if tally.labelled and not rule.numeric:
        labels = listed((f"{code} is {rule.found.labels[code]!r}" for code in tally.labelled), 5)
        yield (
            f"{rule.name} is offered as numbers, since only some have labels: {labels}. If one means "
            f"missing, give --na {name}=VALUE; if all are codes, --categorical {name}."
        )


def _on_levels(rule: ColumnRule, tally: ColumnTally, rows: int) -> Iterator[str]:
    name = shlex.quote(rule.name)
    if rule.coded and tally.padded:
        yield (
            f"{rule.name} has leading zeros, as in {next(iter(tally.padded))}, so it is offered as a "
            f"category. If it holds quantities, give --numeric {name}."
        )
    elif tally.stray and tally.numbers > tally.filled / 5 and not (rule.kept or rule.coded):
        limit = limit_advice(rule, tally.stray.text)
        advice = (
            f"For numbers, give {limit}" if limit else f"If the words mean missing, give --na {name}=WORD"
        )
        yield (
            f"{rule.name} mixes numbers with words such as {tally.stray.text!r}, and is offered as a "
            f"category. {advice}."
        )
    if rule.verbatim:
        return
    if na_is_a_level(tally.levels, tally.written_na, rows - tally.filled):
        yield (
            f"{rule.name} is NA in {counted(tally.written_na, 'row')}, which is read as missing. "
            f"If NA is a level, give --verbatim {name}."
        )
    if groups := folded_together(tally.levels):
        (usual, _), (other, times), *_ = groups[0].most_common()
        yield (
            f"{rule.name} has {other!r} in {counted(times, 'row')}, which jobs take for {usual!r}. "
            f"If they differ, give --verbatim {name}."
        )
    if twins := twin_levels(tally.levels):
        recode = recode_option(rule, *twins)
        yield f"{rule.name} has both {twins[0]!r} and {twins[1]!r}. To merge them: {recode}"

"""What `share` points out to the owner alone."""

import shlex
from collections.abc import Iterator

from p2pnode.data.options import Offered, ReadOptions
from p2pnode.data.reading.hints import twin_levels
from p2pnode.data.reading.rules import ColumnRule
from p2pnode.data.reading.table import TableProfile
from p2pnode.data.reading.tally import ColumnTally


def notes_on(
    survey: TableProfile, offered: dict[str, Offered], options: ReadOptions, held: int
) -> Iterator[str]:
    yield from survey.notes
    # A change to every column is expected to miss most of them.
    wildcard = any(text.startswith(("*=", "*:")) for text in (options.na or ()) + (options.recode or ()))
    tallied = [(rule, survey.tallies[rule.position]) for rule in survey.rules]
    for rule, tally in tallied:
        if rule.name in offered:
            yield from _on_column(rule, tally, offered[rule.name])
            for old in [] if wildcard else sorted(rule.changes.keys() - tally.met):
                yield f"No cell of {rule.name} is {old!r}, so nothing was changed."
    ordered = [rule.name for rule, tally in tallied if tally.glance and tally.glance.ordered]
    if ordered and not (options.test or options.holdout or options.holdout_by):
        yield (
            f"The rows look ordered in time, to judge by {ordered[0]}. "
            "A scattered fifth would flatter a model that forecasts: consider --holdout last."
        )
    if options.holdout_by and not held:
        yield f"{options.holdout_by} has so few groups that none is held out."


def _on_column(rule: ColumnRule, tally: ColumnTally, kind: Offered) -> Iterator[str]:
    if tally.glance and tally.glance.note and kind == "numeric":
        yield tally.glance.note
    if tally.stray and tally.numbers > tally.filled / 5 and not rule.kept:
        yield (
            f"{rule.name} mixes numbers with words such as {tally.stray.text!r}, and is offered as a "
            f"category. If the words mean missing, give --na {shlex.quote(rule.name)}=WORD."
        )
    if twins := twin_levels(tally.levels):
        recode = shlex.quote(f"{rule.name}:{twins[0]}={twins[1]}")
        yield f"{rule.name} has both {twins[0]!r} and {twins[1]!r}. To merge them: --recode {recode}"

"""What `share` points out to the owner alone."""

import shlex

from p2pnode.data.hints import twin_levels
from p2pnode.data.options import Offered, ReadOptions
from p2pnode.data.table import Survey


def notes_on(survey: Survey, offered: dict[str, Offered], options: ReadOptions, held: int) -> list[str]:
    notes, ordered = [], []
    every_column = {
        text.partition(sign)[0]
        for sign, texts in (("=", options.na), (":", options.recode))
        for text in texts or ()
    }
    for rule in survey.rules:
        tally = survey.tallies[rule.position]
        if tally.glance and tally.glance.ordered:
            ordered.append(rule.name)
        if rule.name not in offered:
            continue
        if tally.glance and tally.glance.note and offered[rule.name] == "numeric":
            notes.append(tally.glance.note)
        if tally.stray and tally.numbers > tally.filled / 5 and not rule.kept:
            notes.append(
                f"{rule.name} mixes numbers with words such as {tally.stray.text!r} and is offered as a "
                "category. "
                f"If the words mean missing, give --na {shlex.quote(rule.name)}=WORD."
            )
        if twins := twin_levels(tally.levels):
            recode = shlex.quote(f"{rule.name}:{twins[0]}={twins[1]}")
            notes.append(
                f"{rule.name} has both {twins[0]!r} and {twins[1]!r}. To merge them: --recode {recode}"
            )
        if "*" not in every_column:
            notes += [
                f"No cell of {rule.name} is {old!r}, so nothing was changed."
                for old in rule.changes
                if old not in tally.met
            ]
    if ordered and not (options.test or options.holdout or options.holdout_by):
        notes.append(
            f"The rows look ordered in time, to judge by {ordered[0]}. "
            "A scattered fifth would flatter a model "
            "that forecasts: consider --holdout last."
        )
    if options.holdout_by and not held:
        notes.append(f"{options.holdout_by} has so few groups that none is held out.")
    return notes

"""A file read under the owner's options: clean chunks, their tallies and their rows' hashes."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from p2pnode.common.names import fold_name
from p2pnode.data.cells import Column, is_missing, mark_missing
from p2pnode.data.identity import Hashes, cell_words, row_hashes
from p2pnode.data.limits import MAX_SPELLINGS
from p2pnode.data.reading.column import ColumnRule
from p2pnode.data.reading.rules import ColumnRules
from p2pnode.data.reading.source import Chunk, Source, Wanted
from p2pnode.data.reading.tally import ColumnTally, count
from p2pnode.data.reading.verdict import holds_codes, kind_of, why_left_out
from p2pnode.data.recipe import Recipe
from p2pnode.data.snapshots.snapshot import Scheme, Span, Stamp
from p2pnode.errors import UserError


@dataclass(frozen=True)
class Clean:
    raw: Chunk
    columns: dict[int, Column]
    tallies: dict[int, ColumnTally]


@dataclass(kw_only=True)
class TableProfile:
    """What one pass over a table found."""

    rules: list[ColumnRule]  # of the columns that were read
    excluded: list[ColumnRule]
    read_as: str
    notes: list[str]
    scheme: Scheme = ()
    rows: int = 0
    ended: bool = False  # its last line has a line end
    tallies: dict[int, ColumnTally] = field(default_factory=dict)
    levels: dict[int, list[str]] = field(default_factory=dict)
    files: list[Stamp] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    def add(self, rows: int, found: dict[int, ColumnTally]) -> None:
        self.rows += rows
        for position, tally in found.items():
            self.tallies.setdefault(position, ColumnTally()).add(tally)


class TableReader:
    def __init__(
        self, source: Source, recipe: Recipe, why_needed: str = "which the shared table has"
    ) -> None:
        self._source, self._recipe = source, recipe
        options = recipe.options
        rules = self.rules = ColumnRules(source.columns, options, lenient=recipe.kinds is not None)
        if recipe.kinds is None:
            self.read = [rule for rule in rules.all if not rule.excluded]
        else:
            self.read = rules.need_each(recipe.kinds, why_needed)
            for rule, kind in zip(self.read, recipe.kinds.values(), strict=True):
                rule.take_as(kind, options.decimal)
        if not self.read:
            raise UserError("Every column is excluded. Give --exclude '' to clear the list.")
        for rule in self.read:
            rule.coded = rule.name in recipe.codes
            rule.text |= rule.coded or rule.name in recipe.texts
        self._id = rules.get(options.id) if options.id else None
        self._group = (
            rules.need(options.holdout_by, "which --holdout-by names") if options.holdout_by else None
        )
        self.scheme = self._settled_scheme()

    def _settled_scheme(self) -> Scheme | None:
        if self._id:
            return ()
        if self._recipe.scheme is not None:
            return self._recipe.scheme
        return next((old for old in self._recipe.earlier if old and all(map(self._identifier, old))), None)

    def _identifier(self, name: str) -> ColumnRule | None:
        """By its name in the file first, so that --rename changes no identity."""
        return self.rules.in_file(name) or self.rules.get(name)

    def survey(self) -> TableProfile:
        excluded = [rule for rule in self.rules.all if rule.excluded]
        return TableProfile(
            rules=self.read, excluded=excluded, read_as=self._source.read_as, notes=list(self._source.notes)
        )

    def _keys(self) -> list[ColumnRule]:
        """The columns that decide a row's identity or its side of the split."""
        return list(filter(None, [self._id, self._group, *map(self._identifier, self.scheme or ())]))

    def chunks(self, glance: bool = False) -> Iterator[Clean]:
        """With `glance`, each column's first chunk with values is also searched for hints and for codes."""
        wanted: dict[int, Wanted] = {rule.position: "number" for rule in self._keys()}
        wanted |= {rule.position: rule.wanted for rule in self.read}
        unseen = set(wanted) if glance else set()
        for chunk in self._source.chunks(wanted):
            clean = Clean(chunk, {}, {})
            for rule in (rule for rule in self.read if rule.position in wanted):
                at, first = rule.position, rule.position in unseen
                column, tally = _clean(rule, chunk, first)
                if first and tally.padded and not rule.text:
                    if holds_codes(rule, tally):  # settled now, it spares a second pass
                        rule.coded = rule.text = True
                        column, tally = _clean(rule, chunk, first)
                    elif tally.plain and why_left_out(rule, tally):
                        wanted[at] = "number"
                if tally.filled:
                    unseen.discard(at)
                clean.columns[at], clean.tallies[at] = column, tally
            if self.scheme is None:
                self.scheme = self._new_scheme(clean)
            yield clean
            self._drop_unfit(clean, wanted)

    def _drop_unfit(self, clean: Clean, wanted: dict[int, Wanted]) -> None:
        """Ids and free text are slow to read, and one chunk of them settles that they are left out."""
        keys = self._keys()
        for rule in self.read:
            tally = clean.tallies.get(rule.position)
            beyond = tally and len(tally.levels) > MAX_SPELLINGS and kind_of(rule, tally) == "category"
            if beyond and not rule.kept and rule not in keys and len(wanted) > 1:
                del wanted[rule.position]

    def _new_scheme(self, first: Clean) -> Scheme:
        """The columns on offer. Row numbers and export dates would make every row look new after an edit."""
        # Codes count even where they are left out: identities are stored, and took them as numbers.
        offered = [r for r in self.read if r.coded or not why_left_out(r, first.tallies[r.position])]
        return tuple(sorted(fold_name(rule.source) for rule in offered or self.read))

    def hashes(self, chunk: Chunk) -> tuple[Hashes, Hashes | None]:
        """Each row's hash, and that of its group if rows are held out by groups. Options change neither."""

        def cells(rule: ColumnRule) -> Column:
            return mark_missing(chunk.columns[rule.position])

        def of(rules: dict[str, ColumnRule | None]) -> Hashes:
            words = ((name, cell_words(cells(rule), rule.mark)) for name, rule in rules.items() if rule)
            return row_hashes(self._recipe.key, chunk.size, words)

        for option, rule in (("--id", self._id), ("--holdout-by", self._group)):
            if rule and (missing := is_missing(rule.as_read(chunk.columns[rule.position]))).any():
                raise UserError(
                    f"Column {rule.name} is empty in {chunk.where(int(missing.argmax()))}, but {option} "
                    f"needs a value in every row. Fill it in, or give {option} ''."
                )
        groups = of({"": self._group}) if self._group else None
        if not self._id:
            return of({name: self._identifier(name) for name in self.scheme or ()}), groups
        # Rows with one id are one person's, so they stay on one side of the split.
        rows = of({"": self._id})
        return rows, rows if groups is None else groups


def _clean(rule: ColumnRule, chunk: Chunk, glance: bool) -> tuple[Column, ColumnTally]:
    cells = rule.apply(chunk.columns[rule.position])
    return cells.column, count(rule, cells, chunk.where, glance)

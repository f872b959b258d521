"""Replacing a damaged database, with what is still sound in it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from p2pnode.common.database import DamagedFile, Row, checksum, connect_to_read, layout_after, open_database
from p2pnode.common.disk import flush, set_aside
from p2pnode.common.sidecars import commits_noted, counter_of, has_lost_log, index_of, is_blank, log_of

DRAFTS = ".repairing"


def readable_rows(path: Path, table: str) -> list[Row]:
    """Unchecked, and with any checksum. From each end as far as the damage, so a row may come twice."""
    if is_blank(path):
        return []
    found: dict[str, list[Row]] = {"rowid": [], "rowid DESC": [], "1": [], "1 DESC": []}
    with closing(connect_to_read(path)) as db:
        db.text_factory = lambda text: text.decode(errors="replace")
        for order, rows in found.items():
            with suppress(DamagedFile), db.explained():
                db.execute("PRAGMA writable_schema = ON")  # else a file that is cut short gives nothing
                rows.extend(db.execute(f"SELECT * FROM {table} ORDER BY {order}"))
                break
    return [row for order, rows in found.items() for row in (reversed(rows) if "DESC" in order else rows)]


def sound_rows(path: Path, table: str) -> Iterator[Row]:
    return (row[:-1] for row in readable_rows(path, table) if checksum(table, *row[:-1]) == row[-1])


def is_current(path: Path) -> bool:
    """Whether the sound rows are the latest. If not, they may hold decisions that were since undone."""
    if not (noted := commits_noted(path)):
        return not has_lost_log(path)
    return any(row[-1] >= noted for row in sound_rows(path, "commits"))


def salvage(path: Path, draft: Path, migrations: Sequence[str]) -> None:
    """Copy each row whose checksum holds."""
    with closing(open_database(draft, migrations)) as db, db.transaction():
        for table, columns in layout_after(tuple(migrations)).items():
            for row in sound_rows(path, table) if table != "commits" else ():
                if len(row) == len(columns) - 1:
                    db.put(table, *row)


@contextmanager
def replacing(damage: DamagedFile) -> Iterator[Path]:
    """Gives the place for a new database. Only a finished one replaces the old, which is set aside."""
    path = damage.path
    draft = path.parent / DRAFTS / path.name
    shutil.rmtree(draft.parent, ignore_errors=True)
    draft.parent.mkdir(mode=0o700, parents=True)
    try:
        yield draft
        # The counter goes last: while it is there, a database that is not counts as lost, and never as new.
        set_aside([path, log_of(path), index_of(path)], path.parent, damage.fact)
        draft.replace(path)
        counter_of(path).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            counter_of(draft).replace(counter_of(path))
        flush(path.parent)
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)

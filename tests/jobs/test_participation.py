import errno
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from p2pnode.errors import first_cause
from p2pnode.jobs.changes import Changes
from p2pnode.jobs.participation import Participation
from p2pnode.jobs.records import JobRecord


async def fill_a_file():
    raise OSError(errno.ENOSPC, "No space left on device")


async def fill_a_database():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript("PRAGMA max_page_count = 2; CREATE TABLE t AS SELECT zeroblob(100000)")


@pytest.mark.parametrize("work", [fill_a_file, fill_a_database])
async def test_a_full_disk_stops_the_node_and_does_not_end_the_job(monkeypatch, work):
    records = SimpleNamespace(save=lambda _: None, set_outcome=lambda *_: None)
    record = JobRecord(id=b"job", table="t", created=0, local=True)
    part = Participation(SimpleNamespace(changes=Changes(), records=records), record)
    monkeypatch.setattr(part, "_fit_locally", work)
    with pytest.raises(ExceptionGroup) as stopped:
        await part.run()
    assert "Make room" in str(first_cause(stopped.value))
    assert record.ending is None

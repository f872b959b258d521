"""Whether a site's held-out rows are written as its training rows are. A test file of its own may not be."""

from p2pnode.common.names import level_key
from p2pnode.models.limits import FLOOR
from p2pnode.models.preprocessing.consistency import Moments, other_scale
from p2pnode.models.preprocessing.local_summary import LocalSummary


def is_unlike(name: str, train: LocalSummary, test: LocalSummary, verbatim: bool) -> bool:
    trained, tested = train.columns[name], test.columns[name]
    if min(train.rows, test.rows) < FLOOR or trained.present < FLOOR:
        return False
    if trained.present / train.rows - tested.present / test.rows > 0.5:
        return test.rows >= 2 * FLOOR
    if trained.tally is not None and tested.tally is not None:
        seen = {level_key(spelling, verbatim) for spelling in trained.tally}
        unseen = sum(rows for each, rows in tested.tally.items() if level_key(each, verbatim) not in seen)
        # Good and Turing: new values turn up about as often as values that were seen just once.
        once = sum(rows == 1 for rows in trained.tally.values())
        return unseen >= FLOOR + 3 * tested.present * once / trained.present
    if tested.present < 2 * FLOOR or not (trained.squares and tested.squares):
        return False
    one, other = Moments.of(tested), Moments.of(trained)
    return bool(other_scale(one, other)) and abs(one.mean - other.mean) > 4 * other.std / tested.present**0.5

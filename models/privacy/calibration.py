"""The calibration slope and intercept of two classes, from one noisy histogram."""

import numpy as np

from p2pnode.models.evaluation import Scored, log_odds
from p2pnode.models.privacy.clipping import Term
from p2pnode.models.privacy.curator import Curator, Guarded
from p2pnode.models.privacy.estimates import Estimate
from p2pnode.models.privacy.scores import SCORES
from p2pnode.models.seam import Floats

_WIDTH, _REACH = 0.25, 10  # of bands of log odds. Wider ones would flatten the slope
_MIDDLES = np.arange(-_REACH, _REACH + _WIDTH / 2, _WIDTH)


def line(rows: Guarded[Scored], curator: Curator, share: float) -> dict[str, Estimate]:
    """Nothing if too few bands stand out from the noise. Sensitivity: a row adds 1 to one cell."""
    noisy = curator.total(SCORES, rows, _by_band, [(2 * len(_MIDDLES), 1)], bound=1, share=share)
    cells = noisy.totals[0].reshape(-1, 2)
    clear = cells.sum(axis=1) > max(5 * noisy.std, 0.5)
    clear[[0, -1]] = False  # they also hold all that lies beyond
    cells, odds = cells[clear], _MIDDLES[clear]
    if len(odds) < 3:
        return {}
    ones = np.ones(len(odds))
    fits = _fitted(np.column_stack([ones, odds]), 0 * odds, cells), _fitted(ones[:, None], odds, cells)
    settled = curator.settle(np.array(fits) * [1, noisy.std]).tolist()
    names = "calibration_slope", "calibration_intercept"
    return {name: Estimate(*each) for name, each in zip(names, settled, strict=True) if each[1]}


def _by_band(batch: Scored) -> list[Term]:
    bands = np.searchsorted(_MIDDLES[:-1] + _WIDTH / 2, log_odds(batch))
    return [Term(2 * bands + batch.y.astype(np.intp))]


def _fitted(x: Floats, offset: Floats, cells: Floats) -> tuple[float, float]:
    """A logistic regression's last coefficient, and its error for a noise of 1; zeros if there is none."""
    theta, sizes = np.zeros(x.shape[1]), cells.sum(axis=1)
    for _ in range(100):
        chances = 1 / (1 + np.exp(-np.clip(x @ theta + offset, -30, 30)))
        influence = np.linalg.pinv(x.T * (sizes * chances * (1 - chances)) @ x) @ x.T
        step = influence @ (cells[:, 1] - sizes * chances)
        theta += step / max(np.abs(step).max(), 1.0)
        if np.abs(step).max() < 1e-9 and np.abs(theta).max() < 20:
            variance = np.square(influence[-1]) @ (np.square(chances) + np.square(1 - chances))
            return float(theta[-1]), float(np.sqrt(variance))
    return 0.0, 0.0

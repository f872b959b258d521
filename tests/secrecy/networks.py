"""Ways to get rows from what the cohort sees of a network. Each gives the number of rows that it found."""

import numpy as np
from scipy.spatial import KDTree

from p2pnode.models.neural.perceptron import Perceptron

CLOSE = 0.05  # standard deviations, in every column


def network_of(job):
    sizes = job.run.report["params"].get("hidden_layer_sizes", (100,))
    return Perceptron((job.preprocessing.width, *sizes, 1), "relu", True)


def first_layers(job, totals):
    """By round, unit and input, the bias last."""
    network = network_of(job)
    return np.array([np.vstack(network.layers(each[-network.size :])[0]).T for each in totals])


def true_rows(job, vectors):
    """Among these multiples of a row with a 1 after it."""
    vectors = vectors.reshape(-1, vectors.shape[-1])
    clearest = vectors[np.argsort(-np.abs(vectors[:, -1]))[:20_000]]
    clearest = clearest[clearest[:, -1] != 0]
    distances, rows = KDTree(job.theirs.x).query(
        clearest[:, :-1] / clearest[:, -1:], p=np.inf, distance_upper_bound=CLOSE
    )
    return len(set(rows[np.isfinite(distances)]))


def by_crossings(job):
    """A unit's gradient jumps by the row that switches it on. Means over rounds show that under a sample."""
    layers, found = first_layers(job, job.less_own("loss and gradient")), 0
    for rounds in (1, 10, 100):
        if (windows := len(layers) // rounds) > 3:
            steps = np.diff(
                layers[: windows * rounds].reshape(windows, rounds, *layers.shape[1:]).mean(axis=1), axis=0
            )
            found = max(found, true_rows(job, steps[1:-1] - (steps[:-2] + steps[2:]) / 2))
    return found


def by_local_steps(job):
    """Beside the step that all members can work out, the changes hold the rows that crossed on the way."""
    settings = job.run.report["params"]
    steps, rate = settings["local_steps"], settings["learning_rate_init"]
    gradients = np.array([joint[1:] for joint, _ in job.meeting.views("loss and gradient")])
    share, second, rests = 1 - len(job.frames[0]) / job.run.report["rows"], 0, []
    for number, (gradient, change) in enumerate(
        zip(gradients, job.less_own("parameter changes"), strict=True), 1
    ):
        second = 0.999**steps * second + (1 - 0.999**steps) * gradient**2
        rms = np.sqrt(second / (1 - 0.999 ** (steps * number))) + settings["epsilon"]
        rests.append(change * rms + share * steps * rate * gradient)  # with no momentum and no penalty
    return true_rows(job, first_layers(job, rests))


def by_their_span(job):
    """Totals over many samples span the rows' own gradients. Which value of a column puts a row in it?"""
    network, rows = network_of(job), job.theirs
    totals = np.array(job.less_own("loss and gradient"))[:, 1:]
    span, theta = np.linalg.svd(totals, full_matrices=False)[2][: len(rows.y)], network.start(None)
    shifts, found = np.linspace(-1, 1, 41), 0
    for x, y in zip(rows.x, rows.y, strict=True):
        within = []
        for column in range(3):
            trials = x + np.outer(shifts, np.arange(len(x)) == column)
            own = np.array(
                [network.gradient(network.backward(theta, each[None], y[None])[1]) for each in trials]
            )
            within.append(np.square(own @ span.T).sum(axis=1) / np.square(own).sum(axis=1))
        found += (np.abs(shifts[np.argmax(within, axis=1)]) < CLOSE / 2).all()
    return int(found)

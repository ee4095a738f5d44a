"""Which way evolution changes the weights, so that every change matters about equally.

The features are correlated and far from 0, so plain noise would move the scores in a few ways only.
Noise that is whitened against the features of close decisions learns about twice as fast.
"""

from typing import NamedTuple

import numpy as np

from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model
from flowtime_model.scenario import Scenarios
from flowtime_model.training.experience import watch
from flowtime_planner.actor.layout import (
    CANDIDATE_FEATURES,
    HIDDEN,
    OWN_FEATURES,
    SLACK_REGRET,
    tensors_of,
)
from flowtime_planner.tables.rows import Float32s, Floats

_DECISIONS_WATCHED = 1000
_FAINT = 0.05  # what varies less than this in the features is not amplified, but left alone
_HIDDEN_GAIN = 3.0  # the layers above a hidden unit damp a change to it
_TYPICAL_ACTIVATION = 0.4


class Contests(NamedTuple):
    """For each decision: the two best candidates' features, the task's size, and the score gap."""

    best: Floats
    second: Floats
    sizes: Floats
    gaps: Floats
    slack_gaps: Floats  # the same gap by `slack`, as a yardstick


class Directions(NamedTuple):
    mean: Float32s
    of_features: Float32s
    of_differences: Float32s  # between two candidates, which is all that the linear part sees
    scale: Float32s  # of the model's scores: one number

    def shaped(self, noise: Float32s) -> Float32s:
        change = noise.copy()
        part, gain = tensors_of(change), _HIDDEN_GAIN
        part["skip.weight"][:] = part["skip.weight"] @ self.of_differences * self.scale / 4
        first = np.hstack([part["from_candidate.weight"], part["from_shared.weight"]])
        first = first @ self.of_features * (gain / np.sqrt(OWN_FEATURES))
        part["from_candidate.weight"][:] = first[:, :CANDIDATE_FEATURES]
        part["from_shared.weight"][:] = first[:, CANDIDATE_FEATURES:]
        part["middle.weight"] *= gain / np.sqrt(HIDDEN)
        # Each bias takes back what the change to its layer's weights adds on average.
        for name, added in (
            ("from_shared.bias", first @ self.mean),
            ("middle.bias", _TYPICAL_ACTIVATION * part["middle.weight"].sum(axis=1)),
        ):
            part[name][:] = gain * _TYPICAL_ACTIVATION * part[name] - added
        part["out.weight"] *= _TYPICAL_ACTIVATION * self.scale
        return change


def contests_in(scenarios: Scenarios, model: Model, seed: int) -> Contests:
    pairs, figures = [], []
    for decision in watch(scenarios.draw(seed), actor_of(model), _DECISIONS_WATCHED):
        scores, runtime = decision.scores, decision.state.call.runtime
        if decision.by_actor and len(scores) > 1 and runtime:
            own, two = decision.observation().own, np.argsort(scores)[:2]
            size = runtime / max(decision.state.pool.typical_path, runtime / 2)
            pairs.append(own[two])
            figures.append((size, np.ptp(scores[two]), np.sort(own[:, SLACK_REGRET])[1]))
    features = np.array(pairs, float).reshape(-1, 2, OWN_FEATURES)
    return Contests(features[:, 0], features[:, 1], *np.array(figures, float).reshape(-1, 3).T)


def directions_for(contests: list[Contests]) -> Directions:
    best, second, sizes, gaps, slack_gaps = map(np.concatenate, zip(*contests, strict=True))
    scale = (sizes @ gaps) / ((sizes @ slack_gaps) or 1.0) or 1.0
    stakes = sizes / (1 + 3 * gaps / scale) ** 2
    shares = stakes / (stakes.sum() or 1.0)
    mean = shares @ (best + second) / 2
    return Directions(
        mean.astype(np.float32),
        _whitening(np.concatenate([best, second]) - mean, np.tile(shares / 2, 2)),
        _whitening((best - second)[:, :CANDIDATE_FEATURES], shares),
        np.array([scale], np.float32),
    )


def _whitening(rows: Floats, shares: Floats) -> Float32s:
    variances, axes = np.linalg.eigh((rows.T * shares) @ rows)
    variances = variances.clip(min=0)
    matrix: Float32s = (axes * np.sqrt(variances) / (variances + _FAINT**2)) @ axes.T
    return matrix.astype(np.float32)

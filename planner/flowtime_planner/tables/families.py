"""Sorts a large fleet with capacities into families of machines that are nearly alike."""

import numpy as np

from flowtime_planner.tables.rows import Floats, Ints
from flowtime_planner.tables.state import State

LEAST_MACHINES = 128  # In a smaller fleet, every machine makes an offer.
_LEAST_MEAN_SIZE = 4  # of a family; with smaller ones, there is little to save
_FINE, _COARSE = 0.01, 0.1  # how far a family's speeds and prices may differ, and its sizes


def load_families(s: State, up: Ints, capacities: Ints) -> None:
    """Write the families and their bundles, given the rows and capacities of those that are up."""
    pool, machines = s.pool, s.arrays["machines"]
    pool.families = pool.bundles = machines["bundle"] = 0
    if len(up) < LEAST_MACHINES or not (pool.has_capacities and pool.hold):
        return
    traits = [machines[name][up] for name in ("has_capacity", "kind", "tier")]
    traits += [_steps(amounts, _COARSE) for amounts in (machines["bandwidth"][up], *capacities.T)]
    traits.append(_steps(machines["speed"][up], _FINE))
    traits.append(_steps(machines["price"][up] * pool.cost_weight, _FINE))
    order = np.lexsort(traits)
    in_order = np.array(traits)[:, order]
    is_first = np.append(True, (in_order[:, 1:] != in_order[:, :-1]).any(axis=0))
    if _LEAST_MEAN_SIZE * is_first.sum() > len(up):
        return
    # A family goes by its first row, so that their order depends only on the pool's facts.
    rows = up[order]
    firsts, family = np.unique(rows[is_first][is_first.cumsum() - 1], return_inverse=True)
    places, bundle = np.unique(family * pool.words + rows // 64, return_inverse=True)
    pool.families, pool.bundles, machines["bundle"][rows] = len(firsts), len(places), bundle
    s.attach("families", np.searchsorted(places, np.arange(len(firsts) + 1) * pool.words))
    s.reserve("shortlists", len(firsts))["first"][: len(firsts)] = firsts
    bundles = s.reserve("bundles", len(places))[: len(places)]
    bundles["word"], bundles["members"], bundles["is_stale"] = places % pool.words, 0, True
    np.bitwise_or.at(bundles["members"], bundle, 1 << rows % 64)
    s.reserve("free_shares", pool.machines)
    for name in ("most_free", "least_free"):
        s.reserve(name, len(places) * pool.resources)


def _steps(amounts: Floats | Ints, step: float) -> Floats:
    with np.errstate(divide="ignore"):
        return np.round(np.log(amounts) / step)

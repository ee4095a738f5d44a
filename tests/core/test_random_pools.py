"""Under default settings no work starves, no machine is wasted, and faults leave no trace."""

from functools import cache
from statistics import fmean

import pytest

from flowtime_model.actor import load_actor
from tests.core.random_pools import FAULTS_END, HOUR, RECOVERED, draw_case
from tests.core.watched_cluster import WatchedCluster

SEEDS = range(24)


@cache
def played(seed):
    """The case, its run, and its run without the faults."""
    case, actor = draw_case(seed), load_actor()
    return case, *(WatchedCluster(one, actor).play() for one in (case, case._replace(faults=[])))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_task_that_fits_starts_in_bounded_time(seed):
    """The bounds are far shorter than the stream of arrivals, so a starved task exceeds them."""
    _, *clusters = played(seed)
    for cluster, backlog in zip(clusters, (FAULTS_END + 2 * HOUR, 2 * HOUR), strict=True):
        assert list(cluster.pool.workflows) == ["0"]  # Only this one fits no machine.
        for wait in cluster.waits:
            assert wait.seconds <= 3 * wait.longest_run + (60 if wait.is_urgent else backlog), wait


@pytest.mark.parametrize("seed", SEEDS)
def test_no_sound_machine_stays_idle_beside_work_that_fits_it(seed):
    _, *clusters = played(seed)
    for cluster in clusters:
        assert cluster.worst_idleness.seconds <= HOUR, cluster.worst_idleness


@pytest.mark.parametrize("seed", SEEDS)
def test_once_faults_stop_flowtime_is_within_5_percent_of_a_pool_that_never_had_them(seed):
    case, *clusters = played(seed)
    late = [number for number, arrival in enumerate(case.arrivals) if arrival.at >= RECOVERED]
    troubled, calm = (fmean(cluster.flowtimes[number] for number in late) for cluster in clusters)
    assert troubled <= 1.05 * calm, case.faults

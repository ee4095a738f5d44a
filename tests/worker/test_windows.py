"""Live decisions are rebuilt from events exactly as they were made."""

import pytest
from msgspec.structs import replace

from flowtime_core.events import Assigned, Ended
from flowtime_core.specs import MachineSpec
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.workload import Arrival
from tests.worker.parts import FLEET, MIX, events_of, like_slack, poor, traffic, windows_of

ROUGH = Disturbances(noise=0.6, missing=0.3, failure_rate=0.1, losses_per_hour=2, seed=1)
MODEL = like_slack(temperature=1.0)


def samples_in(events):
    return [event.sample for event in events if isinstance(event, Assigned)]


@pytest.mark.parametrize("disturbances", [CALM, ROUGH])
def test_rebuilt_log_probabilities_equal_the_recorded_ones(disturbances):
    fleet = [*FLEET, MachineSpec("wide", 2.5, slots=3, labels={"gpu": "yes"})]
    needy = replace(MIX[0], requires=((("gpu", "yes"),),) * len(MIX[0].ids))
    trace = [*traffic(30), Arrival(50.0, needy)]
    events = events_of(MODEL, trace, fleet, disturbances)

    windows, drops = windows_of(events, MODEL)

    rebuilt = [step.log_probability for window in windows for step in window[:16]]
    recorded = [sample.log_probability for sample in samples_in(events)]
    assert drops == []
    assert len(recorded) - 32 < len(rebuilt)
    assert rebuilt == pytest.approx(recorded[: len(rebuilt)], abs=1e-6)
    assert min(rebuilt) < -1  # it did explore


def test_a_window_with_a_decision_that_comes_out_otherwise_is_dropped():
    events = events_of(MODEL, traffic(12))
    at = [at for at, event in enumerate(events) if isinstance(event, Assigned)][20]
    wrong = replace(events[at].sample, log_probability=events[at].sample.log_probability - 0.01)
    events[at] = replace(events[at], sample=wrong)

    windows, drops = windows_of(events, MODEL)

    assert drops == ["mismatch"]
    assert windows[0][0].log_probability == pytest.approx(samples_in(events)[21].log_probability)


def test_other_weights_than_those_that_decided_give_no_window():
    windows, drops = windows_of(events_of(MODEL, traffic(8)), poor())
    assert (windows, set(drops)) == ([], {"mismatch"})


def test_rewards_sum_to_the_flowtime_above_the_lower_bound():
    trace = [Arrival(100.0 * n, MIX[0]) for n in range(3)]
    decisions = 3 * len(MIX[0].ids)
    events = events_of(MODEL, [*trace, *(Arrival(1e6 + n, MIX[0]) for n in range(4))])
    ends = [event.at for event in events if isinstance(event, Ended)][:3]
    quickest = MIX[0].shape.critical_path / 3

    (window, *_), _ = windows_of(events, MODEL, size=decisions)

    lost = sum(ends) - sum(at for at, _ in trace) - 3 * quickest
    assert lost > 0
    assert sum(step.reward for step in window[:decisions]) == pytest.approx(-lost / quickest)


def test_a_reader_that_does_not_keep_up_holds_few_windows_and_counts_the_rest():
    events = events_of(MODEL, traffic(30))
    windows, drops = windows_of(events, MODEL, size=8, take=False)
    assert (len(windows), set(drops)) == (8, {"behind"})
    assert len(windows) + len(drops) == len(samples_in(events)) // 8

from random import Random

import pytest

from flowtime_formats.history import edges
from flowtime_formats.workflows.detect import read_workflow
from tests.history.inference import ancestors_of, inferred, recorded
from tests.history.test_nextflow import trace
from tests.shared_data import needs_shared


def followed(*rows):
    """Give the names of each task's ancestors."""
    graph = read_workflow(trace(*rows).encode()).spec
    return {
        id: {other for n, other in enumerate(graph.ids) if above >> n & 1}
        for id, above in zip(graph.ids, ancestors_of(graph), strict=True)
    }


def test_samples_do_not_wait_for_each_other_but_a_report_waits_for_all():
    rows = [("MAP (a)", 0, 10), ("MAP (b)", 0, 50), ("SORT (a)", 10, 20), ("SORT (b)", 50, 60)]
    above = followed(*rows, ("REPORT (1)", 60, 70))
    assert (above["SORT (a)"], above["SORT (b)"]) == ({"MAP (a)"}, {"MAP (b)"})
    assert len(above["REPORT (1)"]) == 4


def test_a_pair_and_a_lane_belong_to_the_samples_in_their_tags():
    maps = [("MAP (a-L1)", 0, 10), ("MAP (b-L1)", 0, 12), ("MAP (c-L1)", 0, 5), ("MAP (d)", 0, 99)]
    sorts = [("SORT (a)", 10, 20), ("SORT (b)", 12, 30), ("SORT (c)", 5, 9), ("SORT (d)", 99, 100)]
    above = followed(*maps, *sorts, ("CALL (a_vs_b)", 30, 40), ("CALL (d)", 100, 101))
    assert above["CALL (a_vs_b)"] == {"MAP (a-L1)", "MAP (b-L1)", "SORT (a)", "SORT (b)"}


def test_a_reference_whose_tag_recurs_is_still_shared():
    shared = [("UNZIP (genome)", 0, 5), ("INDEX (genome)", 5, 40)]
    above = followed(*shared, ("MAP (a)", 5, 10), ("MAP (b)", 40, 50), ("QC (b)", 50, 51))
    assert "INDEX (genome)" in above["MAP (b)"]


@pytest.mark.parametrize("spare_edges", [0, 50_000], ids=["with joins", "without"])
@pytest.mark.parametrize("seed", range(6))
def test_a_task_follows_just_what_had_ended_and_all_of_that_in_its_sample(
    monkeypatch, seed, spare_edges
):
    monkeypatch.setattr(edges, "_SPARE_EDGES", spare_edges)
    rng, rows = Random(seed), []
    for n in range(300):
        submit, tag = rng.randrange(60), rng.choice(["a", "b", "c", n][: 1 + seed % 4])
        rows.append((f"P{n if seed < 3 else n % 5} ({tag})", submit, submit + rng.randint(1, 30)))
    rows.sort(key=lambda row: row[1:])
    graph = read_workflow(trace(*rows).encode()).spec
    for (name, submit, _), above in zip(rows, ancestors_of(graph), strict=False):
        for n, (other, _, end) in enumerate(rows):
            if end > submit:
                assert not above >> n & 1
            elif name[-2].isdigit() or name[-2] == other[-2]:
                assert above >> n & 1


def test_edges_grow_in_step_with_the_tasks():
    rows = [(f"P{stage} ({n})", stage, stage + 1) for stage in range(2) for n in range(2000)]
    assert read_workflow(trace(*rows).encode()).spec.edges == 4000


@needs_shared
def test_simulated_runs_keep_their_true_edges_and_replay_within_their_real_time():
    kept = total = 0
    for workflow in recorded().values():
        true, lost, graph, span = inferred(workflow, "3x4", "samples")
        kept, total = kept + len(true) - len(lost), total + len(true)
        assert workflow.shape.critical_path - 0.1 <= graph.shape.critical_path <= span
    assert kept > 0.995 * total

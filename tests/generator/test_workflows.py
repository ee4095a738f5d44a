from collections import Counter, defaultdict

import numpy as np
import pytest

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_simulator.generator.workflows import SHAPES, generate_workflow, generate_workflows


def runtimes_by_type(workflow):
    stages = defaultdict(list)
    for kind, runtime in zip(workflow.types, workflow.runtimes, strict=True):
        stages[kind].append(runtime)
    return stages


@pytest.mark.parametrize("shape", SHAPES)
def test_every_size_gives_a_valid_workflow_of_exactly_that_size(shape):
    rng = np.random.default_rng(0)
    for size in [*range(1, 130), 1000, 5003]:
        workflow = generate_workflow(shape, size, rng)
        assert len(workflow.ids) == size
        assert build_workflow(workflow.task_specs()) == workflow
        assert min(workflow.runtimes) > 0


@pytest.mark.parametrize(
    ("shape", "entries", "exits"),
    [
        ("montage", {"mProjectPP"}, {"mJPEG"}),
        ("cybershake", {"ExtractSGT"}, {"ZipSeis", "ZipPSA"}),
        ("inspiral", {"TmpltBank"}, {"Thinca"}),
        ("sipht", {"Patser", "Transterm", "Findterm", "RNAMotif", "Blast"}, {"SRNA_annotate"}),
        ("epigenomics", {"fastqSplit"}, {"pileup"}),
    ],
)
def test_an_application_is_whole_from_its_first_stage_to_its_last(shape, entries, exits):
    rng = np.random.default_rng(1)
    for size in [*range(14, 130), 997]:
        workflow = generate_workflow(shape, size, rng)
        tasks = list(zip(workflow.types, workflow.parents, workflow.shape.children, strict=True))
        assert {kind for kind, parents, _ in tasks if not parents} == entries
        assert {kind for kind, _, children in tasks if not children} == exits
        if shape == "cybershake":
            assert Counter(workflow.types)["ZipPSA"] == 1


def test_layered_graphs_run_from_wide_to_deep():
    workflows = generate_workflows(100, np.random.default_rng(2), ["layered"], [100])
    depths = [len(set(workflow.types)) for workflow in workflows]
    assert min(depths) <= 2
    assert max(depths) >= 30


def test_runtimes_vary_between_stages_between_workflows_and_within_a_stage():
    workflows = generate_workflows(200, np.random.default_rng(3), ["epigenomics"], [60])
    stages = [runtimes_by_type(workflow) for workflow in workflows]
    heavy = np.array([np.mean(stage["map"]) for stage in stages])
    light = np.array([np.mean(stage["sol2sanger"]) for stage in stages])
    spreads = [np.std(np.log(stage["map"])) for stage in stages]
    assert np.median(heavy / light) > 100
    assert heavy.max() / heavy.min() > 30
    assert min(spreads) < 0.05
    assert max(spreads) > 0.8


@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [("ligo", 5, "unknown shape 'ligo'"), ("sipht", 0, "size 0"), ("sipht", 10**9, "200,000")],
)
def test_a_bad_shape_or_size_is_named(shape, size, message):
    with pytest.raises(InvalidInputError, match=message):
        generate_workflow(shape, size, np.random.default_rng(0))

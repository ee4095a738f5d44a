"""One seed gives one model, wherever it runs and however often it is stopped."""

import logging
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from flowtime_core.errors import ConflictError, InvalidInputError
from flowtime_model.executors import open_executor
from flowtime_model.model_file import encode_model, read_model
from flowtime_model.training.run_folder import RunFolder
from tests.training.toys import BUSY, EVERY_STAGE, run_of

pytestmark = pytest.mark.usefixtures("no_plots")

EVOLVE = "evolve:scenarios=2,pairs=2,validate_every=1,keep=last,rounds="
SAMPLES_WORKLOAD = replace(BUSY, dispatch=None)  # as the stored checkpoint's run gave it


def trained(folder, stages=EVERY_STAGE, restart=False, **more):
    return encode_model(run_of(folder, stages, **more).train(restart))


def rounds_logged(folder):
    return [(row["stage"], row["round"]) for row in RunFolder(folder).rows()]


def test_one_seed_gives_one_model_and_another_seed_another(tmp_path):
    assert trained(tmp_path / "a") == trained(tmp_path / "b")
    trained(tmp_path / "c", seed=1)
    for stage in ("1-imitate", "5-calibrate"):
        first, other = (read_model(tmp_path / run / f"{stage}.safetensors") for run in "ac")
        assert (first.weights != other.weights).any()


def test_local_processes_give_the_same_model(tmp_path):
    with open_executor(2, None) as executor:
        assert trained(tmp_path / "a", executor=executor) == trained(tmp_path / "b")


def test_a_dask_cluster_gives_the_same_model(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        open_executor(1, cluster.scheduler_address) as executor,
    ):
        assert trained(tmp_path / "a", executor=executor) == trained(tmp_path / "b")


def test_a_dask_address_with_no_scheduler_is_refused():
    pytest.importorskip("distributed")
    with pytest.raises(InvalidInputError, match="no Dask scheduler"), open_executor(1, "bad://x"):
        pass


def test_a_run_stopped_after_every_round_ends_as_one_never_stopped(tmp_path):
    stopped_at = set()

    def stop_at_each_new_round(row):
        if (row["stage"], row["round"]) not in stopped_at:
            stopped_at.add((row["stage"], row["round"]))
            raise KeyboardInterrupt

    model = None
    while model is None:
        with suppress(KeyboardInterrupt):
            model = trained(tmp_path / "a", report=stop_at_each_new_round, validate_every=1)
    assert model == trained(tmp_path / "b", validate_every=1)
    assert rounds_logged(tmp_path / "a") == rounds_logged(tmp_path / "b") == sorted(stopped_at)


def test_a_recipe_may_be_lengthened_and_given_more_stages(tmp_path):
    trained(tmp_path / "a", [EVOLVE + "2"])
    rows, longer = [], [EVOLVE + "4", EVOLVE + "1"]
    assert trained(tmp_path / "a", longer, report=rows.append) == trained(tmp_path / "b", longer)
    assert [(row["stage"], row["round"]) for row in rows] == [(1, 3), (1, 4), (2, 0), (2, 1)]


def test_a_running_stage_may_be_cut_short(tmp_path):
    def stop(row):
        if row["round"] == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "a", [EVOLVE + "100", EVOLVE + "7"], report=stop)
    resumed = trained(tmp_path / "a", [EVOLVE + "1", EVOLVE + "1"])
    assert resumed == trained(tmp_path / "b", [EVOLVE + "3", EVOLVE + "1"])


@pytest.mark.parametrize(
    ("stages", "settings", "message"),
    [
        ([EVOLVE + "1", EVOLVE + "1"], {"seed": 5}, "stage 1 was run with seed = 0, not 5"),
        ([EVOLVE + "1", EVOLVE + "1,sigma=1"], {}, "stage 2 was run with sigma = "),
        ([EVOLVE + "2", EVOLVE + "1"], {}, "stage 2 began after 1 rounds"),
        ([EVOLVE + "1"], {}, "it has more stages"),
    ],
)
def test_work_that_does_not_fit_is_discarded_only_on_request(tmp_path, stages, settings, message):
    trained(tmp_path / "a", [EVOLVE + "1", EVOLVE + "1"])
    with pytest.raises(ConflictError, match=message):
        trained(tmp_path / "a", stages, **settings)
    restarted = trained(tmp_path / "a", stages, restart=True, **settings)
    assert restarted == trained(tmp_path / "b", stages, **settings)
    assert rounds_logged(tmp_path / "a") == rounds_logged(tmp_path / "b")


def test_a_folder_has_one_run_at_a_time(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(ConflictError, match="another run is using"):
        trained(tmp_path)


def test_a_log_cut_short_is_mended_and_a_damaged_checkpoint_is_named(tmp_path):
    trained(tmp_path, [EVOLVE + "1"])
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"stage": 1, "ro')
    trained(tmp_path, [EVOLVE + "2"])
    assert rounds_logged(tmp_path) == [(1, 0), (1, 1), (1, 2)]
    (tmp_path / "1-checkpoint.safetensors").write_bytes(b"\0" * 100)
    with pytest.raises(InvalidInputError, match=r"1-checkpoint.safetensors: .*--restart"):
        trained(tmp_path, [EVOLVE + "2"])
    run_of(tmp_path, [EVOLVE + "1"]).train(restart=True)
    assert rounds_logged(tmp_path) == [(1, 0), (1, 1)]


def test_the_users_own_files_in_the_run_folder_are_left_alone(tmp_path):
    own = [tmp_path / "1-best.safetensors", tmp_path / "2026-11-prod.safetensors"]
    for path in own:
        path.write_text("mine")
    trained(tmp_path, [EVOLVE + "1"])
    assert [path.read_text() for path in own] == ["mine", "mine"]


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    sample = Path(__file__).with_name("checkpoint-format-1.safetensors")
    shutil.copy(sample, tmp_path / "1-checkpoint.safetensors")
    stage = EVOLVE + "3,sigma=0.03,learning_rate=0.003,averaged=30"
    trained(tmp_path, [stage], workload=SAMPLES_WORKLOAD)
    assert rounds_logged(tmp_path) == [(1, 3)]


def test_a_checkpoint_for_other_inputs_keeps_its_model_and_drops_its_optimiser(tmp_path):
    sample = Path(__file__).with_name("checkpoint-format-1.safetensors")
    shutil.copy(sample, tmp_path / "1-checkpoint.safetensors")
    stored = RunFolder(tmp_path).load(1)
    assert (stored.rounds, stored.state) == (2, {})
    stage = EVOLVE + "3,sigma=0.03,learning_rate=0.003,averaged=30"
    trained(tmp_path, [stage], workload=SAMPLES_WORKLOAD)
    resumed = RunFolder(tmp_path).load(1)
    assert resumed.state["generation"] == 1
    assert resumed.kept.weights == pytest.approx(stored.kept.weights, abs=0.05)

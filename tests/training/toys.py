"""Small problems with known answers, and a quick way to train on them."""

import numpy as np

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_model.executors import InProcess
from flowtime_model.model_file import Model, fresh_weights
from flowtime_model.training.recipe import Recipe, RunSettings, parse_stages
from flowtime_model.training.run import Run
from flowtime_model.training.run_folder import RunFolder
from flowtime_model.training.workloads import Workload
from flowtime_planner.actor.layout import WEIGHT_COUNT, tensors_of

SPEED_FEATURE = 1
FLEET = [MachineSpec("slow", 1.0), MachineSpec("middling", 2.0), MachineSpec("fast", 4.0)]


def chain(*runtimes):
    return build_workflow(
        [TaskSpec(f"t{n}", run, parents=[f"t{n - 1}"][:n]) for n, run in enumerate(runtimes)]
    )


def fork(*runtimes):
    """One task, then these side by side, then one more."""
    middle = [TaskSpec(f"t{n}", run, parents=["first"]) for n, run in enumerate(runtimes)]
    last = TaskSpec("last", 4.0, parents=[task.id for task in middle])
    return build_workflow([TaskSpec("first", 4.0), *middle, last])


def always_slowest():
    weights = np.zeros(WEIGHT_COUNT, np.float32)
    tensors_of(weights)["skip.weight"][0, SPEED_FEATURE] = 1.0
    return Model(weights, temperature=1e-6)


def leaning_to_slow():
    """Random weights that take the slowest machine, but try the others too."""
    weights = 0.3 * fresh_weights(0)
    tensors_of(weights)["skip.weight"][0, SPEED_FEATURE] = 0.1
    return Model(weights)


BUSY = Workload([fork(8.0, 20.0, 3.0, 12.0), chain(5.0, 9.0, 2.0)], fleet=FLEET, dispatch="queue")
EVERY_STAGE = (
    "imitate:rounds=2,scenarios=2,epochs=1",
    "evolve:rounds=2,scenarios=2,pairs=2,keep=last",
    "dqn:rounds=3,scenarios=2,updates=3,target_every=4,buffer_rounds=2,batch=16,keep=last",
    "ppo:rounds=3,scenarios=2,steps=40,epochs=1,critic_epochs=1,keep=last",
    "calibrate:rounds=2,scenarios=2",
)


def run_of(folder, stages, workload=BUSY, start=None, executor=None, report=None, **settings):
    recipe = Recipe(RunSettings(tasks=60, validation_scenarios=3), parse_stages(stages))
    return Run(
        recipe.changed(settings),
        workload,
        start,
        RunFolder(folder),
        executor or InProcess(),
        report or (lambda row: None),
    )

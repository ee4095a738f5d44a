"""Updates a pool's runtimes, sizes, speeds and health as attempts begin and end."""

from msgspec.structs import replace

from flowtime_core.learning import ancestors
from flowtime_core.learning.evidence import LIFETIME, is_off
from flowtime_core.learning.health import Failure, Health, Trait, Verdict, traits_of
from flowtime_core.learning.runtimes import NO_TYPE, LastRun, TypeRecord
from flowtime_core.learning.sizes import use_key, was_held
from flowtime_core.learning.speed import AS_DECLARED, OddRun, SpeedRecord
from flowtime_core.records.attempt import OBSERVED, Assignment
from flowtime_core.records.task import Task
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.journal import Journal
from flowtime_core.state.machine import Machine
from flowtime_core.state.pool import Pool

# Starting and reporting take time too, so a run this close to its estimate was on time.
_LEEWAY = 1.0
_FURTHEST = 1e6
_MOST_GIVEN_BACK = 8  # for one task, so that a task that breaks its machines does end


def note_assignment(
    pool: Pool, workflow: Workflow, task: Task, made: Assignment, undo: Journal
) -> None:
    """Note that a trial or a comparison is under way, if this assignment serves as one."""
    if made.machine in pool.doubted:
        machine = pool.machines[made.machine]
        health = machine.health
        is_due = health and health.trial_at is not None and health.trial_at <= pool.now
        if health and is_due and health.fails(_traits(workflow, made)):
            set_health(pool, machine, health.on_trial(made.id, pool.now), undo)
        if machine.speed_record.slowness > 1:
            set_speed(pool, machine, machine.speed_record.after_assignment(pool.now), undo)
    record = pool.runtimes.types.get(task.type or NO_TYPE)
    if record and record.compare_with is not None and record.compare_with != made.machine:
        _set_type(pool, task.type or NO_TYPE, replace(record, compare_with=None), undo)


def learn_from_finish(pool: Pool, workflow: Workflow, done: Assignment, undo: Journal) -> None:
    machine = pool.machines.get(done.machine)
    if machine is None:
        return
    if machine.health is not None:
        health = machine.health.after_success(_traits(workflow, done), pool.now)
        set_health(pool, machine, health, undo)
    if done.attempt > 1:
        _judge_earlier_failures(pool, workflow, done, "confirmed", undo)
    # Reports that came together without their times show a run of 0 s, whatever it took.
    run, is_instant = done.measured_runtime, done.ended_at == done.started_at
    if run is None or (
        is_instant and (done.policy == OBSERVED or done.started_at != done.assigned_at)
    ):
        return
    run /= done.slowdown or 1.0
    task = workflow.task(done.index)
    pool.touch_type(task_type := task.type)
    undo.add((Pool.touch_type, pool, task_type))
    history = None
    if task_type is not None and workflow.may_lack_runtimes:
        before = pool.runtimes.of(task_type).history
        history = before.after_run(workflow.signals.get(done.index), run)
        ancestors.pass_on(pool, workflow, done.index, before.trend.surprise(run), undo)
    pool.runtimes.learn_run(task_type, machine.spec.kind, run, undo, history)
    # A task that was held to its cores says nothing of its estimate or of its machine's speed.
    if done.kind_run is None and not is_instant and not (done.requested and was_held(done)):
        pool.runtimes.learn_error(done.runtime, run, undo)
        _compare_with_estimate(pool, machine, task, done, run / done.speed, undo)
    if (runs := machine.speed_record.runs) and (done.started_at or 0.0) > (
        runs[-1].started_at + LIFETIME
    ):
        set_speed(pool, machine, AS_DECLARED, undo)


def learn_use(pool: Pool, workflow: Workflow, ended: Assignment, undo: Journal) -> None:
    task = workflow.task(ended.index)
    key = use_key(task.type, task.resources)
    pool.uses.learn(key, ended, undo)
    if pool.settings.sizing:
        undo.now_and_on_undo(pool.touch_size, key)


def learn_from_failure(pool: Pool, workflow: Workflow, failed: Assignment, undo: Journal) -> None:
    machine = pool.machines.get(failed.machine)
    if machine is None or not pool.settings.machine_health:
        return
    if failed.cause in ("task", "out_of_memory"):
        return
    verdict: Verdict = "reported" if failed.cause == "machine" else "open"
    if verdict == "open" and _points_to_the_task(pool, workflow, failed):
        verdict = "excused"
        _judge_earlier_failures(pool, workflow, failed, verdict, undo)
    health = machine.health or Health()
    was_trial = health.trial == failed.id
    failure = Failure(_task_of(failed), pool.now, _traits(workflow, failed), verdict)
    _review(pool, machine, health.after_failure(failure), undo)
    had_a_choice = was_trial and _others(pool, workflow, failed) & ~pool.fleet.named(pool.doubted)
    if verdict == "reported" or had_a_choice:
        _give_back(pool, workflow, failed, undo)


def set_health(pool: Pool, machine: Machine, health: Health | None, undo: Journal) -> None:
    undo.on_undo(pool.touch_doubts, machine.spec.id)
    undo.set(machine, "health", health if health and health.failures else None)
    pool.touch_doubts(machine.spec.id)


def set_speed(pool: Pool, machine: Machine, record: SpeedRecord, undo: Journal) -> None:
    if record.slowness != machine.speed_record.slowness:
        undo.now_and_on_undo(pool.touch_machine, machine.spec.id)
    undo.on_undo(pool.touch_doubts, machine.spec.id)
    undo.set(machine, "speed_record", record)
    pool.touch_doubts(machine.spec.id)


def _compare_with_estimate(
    pool: Pool, machine: Machine, task: Task, done: Assignment, took: float, undo: Journal
) -> None:
    """Weigh a run against its type's given runtimes, and against its machine's speed."""
    task_type, given = task.type or NO_TYPE, task.nominal_runtime
    estimate = done.runtime if done.runtime_source in ("type_mean", "ancestors") else given
    if not estimate:
        return
    ratio = _ratio(took, estimate / machine.spec.speed)
    if given is None:
        ratio = max(ratio, 1.0)  # slow runs raise the mean, and make the others look fast
    record, speed = pool.runtimes.of(task_type), machine.speed_record
    if given is not None and (ratio != 1 or record.misses):
        record = record.after_miss(_ratio(took, done.runtime / done.speed))
        undo.put(pool.runtimes.types, task_type, record)
    if not ((ratio != 1 and is_off(ratio)) or record.by_machine or record.ratios or speed.runs):
        return  # the usual case: the run was on time, and nothing is in doubt
    if ratio == 1 and _ratio(took, estimate / machine.speed) == 1 and speed.slowness != 1:
        return  # the run was too short to tell the measured speed from the declared one

    # A correction that rests on this machine alone must not make its own runs look normal.
    is_shared = given is not None and record.ratio_elsewhere(done.machine, -1.0) is not None
    run = OddRun(task_type, ratio, record.factor if is_shared else 1.0, done.started_at or 0.0)
    set_speed(pool, machine, speed.after_run(run, pool.now), undo)

    ratio /= machine.speed_record.slowness
    if given is not None:
        record = record.after_given_run(ratio)
    last_run = LastRun(done.machine, ratio, done.ended_at or 0.0)
    record = record.after_run_on(last_run, bool(machine.speed_record.runs))
    odd = machine.speed_record
    if odd.needs_comparison and record.ratio_elsewhere(done.machine, odd.since) is None:
        record = replace(record, compare_with=done.machine)
    _set_type(pool, task_type, record, undo)
    for one in record.by_machine:
        if (other := pool.machines.get(one.machine)) and other.speed_record.runs:
            _compare_speed(pool, other, undo)


def _compare_speed(pool: Pool, machine: Machine, undo: Journal) -> None:
    def elsewhere(task_type: str, since: float) -> float | None:
        return pool.runtimes.of(task_type).ratio_elsewhere(machine.spec.id, since)

    if (record := machine.speed_record.compared(elsewhere, pool.now)) is not machine.speed_record:
        set_speed(pool, machine, record, undo)


def _set_type(pool: Pool, task_type: str, record: TypeRecord, undo: Journal) -> None:
    old = pool.runtimes.of(task_type)
    if (record.factor, record.compare_with) != (old.factor, old.compare_with):
        undo.now_and_on_undo(pool.touch_type, task_type or None, True)
    undo.put(pool.runtimes.types, task_type, record)


def _ratio(took: float, expected: float) -> float:
    if abs(took - expected) < _LEEWAY:
        return 1.0
    return min(max(took / max(expected, 1e-300), 1 / _FURTHEST), _FURTHEST)


def _task_of(attempt: Assignment) -> str:
    return attempt.id.rpartition("-")[0]


def _traits(workflow: Workflow, attempt: Assignment) -> tuple[Trait, ...]:
    task = workflow.task(attempt.index)
    return traits_of(task.type, task.requires, task.resources)


def _other_failures(workflow: Workflow, last: Assignment) -> list[Assignment]:
    """The task's failures on other machines, unless their reports already gave another cause."""
    failed = (a for a in workflow.attempts[last.index] if a.is_charged and a.cause is None)
    return [attempt for attempt in failed if attempt.machine != last.machine]


def _judge_earlier_failures(
    pool: Pool, workflow: Workflow, last: Assignment, verdict: Verdict, undo: Journal
) -> None:
    for attempt in _other_failures(workflow, last):
        if (machine := pool.machines.get(attempt.machine)) and machine.health:
            health = machine.health.after_verdict(_task_of(last), verdict, pool.now)
            _review(pool, machine, health, undo)


def _review(pool: Pool, machine: Machine, health: Health, undo: Journal) -> None:
    """Set a failing machine aside, and give back the attempts that it is proven to have wasted."""
    is_proven = health.state == "unhealthy"
    if health.failing and health.trial_at is None and (is_proven or _few_are_set_aside(pool)):
        health = health.set_aside(pool.now)
    set_health(pool, machine, health, undo)
    if health.state == "suspect":
        _release_in_an_outage(pool, health.failing, undo)
    for failure in health.failures if is_proven else ():
        key, _, task = failure.task.partition("-")
        workflow = pool.workflows_by_key.get(key)
        if workflow and health.is_proven_to_fail(failure.traits):
            here = [a for a in workflow.charged(int(task)) if a.machine == machine.spec.id]
            if here and here[-1].cause in (None, "machine"):
                _give_back(pool, workflow, here[-1], undo)


def _release_in_an_outage(pool: Pool, traits: tuple[Trait, ...], undo: Journal) -> None:
    """If every machine fails such tasks, those that failed first are no worse than the rest."""
    up = (machine for machine in pool.machines.values() if machine.state == "up")
    if not all(machine.health and machine.health.fails(traits) for machine in up):
        return
    for id in sorted(pool.doubted):
        health = pool.machines[id].health
        if health and health.state == "suspect" and set(health.failing) <= set(traits):
            set_health(pool, pool.machines[id], replace(health, trial_at=None), undo)


def _few_are_set_aside(pool: Pool) -> bool:
    """When half of the machines fail, the tasks or an outage are more likely to blame."""
    healths = (m.health for id in pool.doubted if (m := pool.machines[id]).state == "up")
    aside = sum(health is not None and health.trial_at is not None for health in healths)
    return 2 * (aside + 1) <= pool.fleet.up.bit_count()


def _others(pool: Pool, workflow: Workflow, attempt: Assignment) -> int:
    """The other machines that could have run the task, as a set of `Fleet`."""
    eligible = pool.fleet.eligible(workflow.profile_of(attempt.index))
    return eligible & ~pool.fleet.named([attempt.machine])


def _points_to_the_task(pool: Pool, workflow: Workflow, failed: Assignment) -> bool:
    """Whether it failed elsewhere too, or failed here again while all others are failing too."""
    if _other_failures(workflow, failed):
        return True
    if len(workflow.charged(failed.index)) < 2:
        return False
    others, rows = _others(pool, workflow, failed), pool.fleet.row_of
    eligible = (machine for id, machine in pool.machines.items() if others >> rows[id] & 1)
    return bool(others) and all(machine.last_task_failed for machine in eligible)


def _give_back(pool: Pool, workflow: Workflow, attempt: Assignment, undo: Journal) -> None:
    """Stop counting an attempt towards `max_attempts`. A task gets one back for each machine."""
    if workflow.states[attempt.index] == "failed":
        return
    given = [a.machine for a in workflow.charged(attempt.index) if a.is_given_back]
    if attempt.machine not in given and len(given) < _MOST_GIVEN_BACK:
        undo.now_and_on_undo(pool.touch_retry, (workflow.key, attempt.index))
        undo.set(attempt, "is_given_back", True)

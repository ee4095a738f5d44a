"""Whether a schedule could really be run, judged without the planner."""

from math import isclose


def assert_feasible(schedule, workflows, fleet):
    spans = {(span.workflow, span.task): span for span in schedule.spans}
    assert len(schedule.spans) == len(spans) == sum(len(one.ids) for one in workflows)
    assert schedule.makespan == max(span.finish for span in schedule.spans)
    for (number, task), span in spans.items():
        spec, (machine,) = workflows[number], (one for one in fleet if one.id == span.machine)
        parents = [spans[number, parent] for parent in spec.parents[task]]
        assert span.start >= max([0, *(parent.finish for parent in parents)])
        assert set(spec.tasks[task].requires) <= machine.labels.items()

        by_kind = dict(spec.tasks[task].runtimes)
        run = by_kind[machine.kind] if by_kind else spec.runtimes[task] / machine.speed
        sizes = zip(parents, spec.tasks[task].input_bytes, strict=False)
        moved = sum(size or 0 for parent, size in sizes if parent.machine != machine.id)
        fetch = moved / machine.bandwidth if machine.bandwidth else 0
        assert isclose(span.finish - span.start, fetch + run, abs_tol=1e-6)

        here = [s for s in schedule.spans if s.machine == machine.id]
        running = [s for s in here if s.start <= span.start < s.finish]
        assert len(running) <= machine.slots
        for name, amount in machine.capacity or ():
            needs = (dict(workflows[s.workflow].tasks[s.task].resources) for s in running)
            assert sum(need.get(name, 0) for need in needs) <= amount

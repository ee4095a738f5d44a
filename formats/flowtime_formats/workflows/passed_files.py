"""The edges that files imply, and the bytes that go along each edge."""

from collections import defaultdict
from collections.abc import Sequence

from flowtime_core import limits
from flowtime_formats.documents.bounds import MAX_VALUES, check_edge_count
from flowtime_formats.workflows.job import Job, amount, is_left_out
from flowtime_formats.workflows.result import warning_about


class PassedFiles:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self._writers: defaultdict[str, dict[str, object]] = defaultdict(dict)  # and their sizes
        for job in jobs:
            for file, size in job.outputs.items():
                self._writers[file][job.id] = size

    def all_writers(self) -> list[list[str]]:
        """For each job, the others that write any file that it reads."""
        parents, edges = [], 0
        for job in self._jobs:
            passed = [self._writers[file] for file in job.inputs if file in self._writers]
            edges += sum(map(len, passed))
            check_edge_count(edges)
            parents.append(list(set().union(*passed) - {job.id}))
        return parents

    def undeclared_writers(self) -> list[list[str]]:
        """For each job, list the sole writers of its inputs that are not declared as parents."""
        return [
            list(
                {
                    writer
                    for file in job.inputs
                    if len(writers := self._writers.get(file, ())) == 1
                    for writer in writers
                }.difference(job.parents, [job.id])
            )
            for job in self._jobs
        ]

    def in_doubt(self) -> list[str]:
        """The jobs that read a file with several writers, not all of which are their parents."""
        if self._too_many_passes([job.parents for job in self._jobs]):
            return []
        return [job.id for job in self._jobs if self._is_in_doubt(job)]

    def sizes(self, parents: Sequence[Sequence[str]]) -> tuple[list[dict[str, float]], list[str]]:
        """Give each job's input bytes by parent, and warnings. The writer's size is preferred."""
        sizes: list[dict[str, float]] = [{} for _ in parents]
        if self._too_many_passes(parents):
            return sizes, [f"files are passed over {MAX_VALUES:,} times, so no size is kept"]
        unreadable: dict[str, None] = {}
        for job, above, by_parent in zip(self._jobs, parents, sizes, strict=True):
            known = set(above)
            for file, own_size in job.inputs.items():
                writers = self._writers.get(file, {})
                for parent in _common(writers, known):
                    given = own_size if writers[parent] is None else writers[parent]
                    if (size := amount(given, limits.MAX_BYTES)) is not None:
                        total = by_parent.get(parent, 0.0) + size
                        by_parent[parent] = min(total, limits.MAX_BYTES)
                    elif not is_left_out(given):
                        unreadable[job.id] = None
        return sizes, warning_about(
            "an input's size is negative or no number, so left out", list(unreadable)
        )

    def _too_many_passes(self, parents: Sequence[Sequence[str]]) -> bool:
        passes = (
            min(len(self._writers.get(file, ())), len(above))
            for job, above in zip(self._jobs, parents, strict=True)
            for file in job.inputs
        )
        return sum(passes) > MAX_VALUES

    def _is_in_doubt(self, job: Job) -> bool:
        known = {job.id, *job.parents}
        return any(
            len(writers := self._writers.get(file, {})) > 1 and not writers.keys() <= known
            for file in job.inputs
        )


def _common(writers: dict[str, object], parents: set[str]) -> list[str]:
    """Find the writers that are parents. It loops over the fewer, since either may be huge."""
    few, many = (writers, parents) if len(writers) < len(parents) else (parents, writers)
    return [job for job in few if job in many]

"""What a pool learns from its reports: runtimes, sizes, machines' speeds and machines' health.

A failure or an odd runtime may be the fault of the task or of the machine, and either may be mended
tomorrow. So every conclusion here follows the same three rules.

- Evidence is compared. A machine is slow only if another runs the same type of task on time, and
  unhealthy only if a task that failed on it succeeds elsewhere. Until then, odd runs count against
  the type's given runtimes, which favours no machine, and failures make a machine only suspect.
- Evidence fades. A conclusion needs several observations in a row, and one contrary observation
  ends it. Only the latest few are kept, and those about a machine count for a day at most.
- Conclusions are tested. A machine that is avoided would never give new evidence, so the planner
  sends it a task on trial, after pauses that double. A machine with slow runs and nothing to
  compare them with has the type's next task sent elsewhere.

`runtimes`, `sizes`, `speed` and `health` hold the records and the reasoning, and know nothing of
the pool. `updates` applies them as attempts begin and end. The planner's `trials` acts on them.
`ancestors` and `trend` estimate a task from what the tasks before it took.
"""

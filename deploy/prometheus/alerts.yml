# Every API process gives the same gauges for a pool, hence `max`; its counters are its own, hence `sum`.
groups:
  - name: flowtime-service
    rules:
      - alert: FlowtimeApiDown
        expr: up{job="flowtime-api"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: FlowtimeRedisUnreachable
        expr: flowtime_redis_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read Redis, and answers 503."

      - alert: FlowtimeRedisNotWritable
        expr: flowtime_redis_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write to Redis. Its /readyz says why."

      - alert: FlowtimeRedisFull
        expr: max(flowtime_redis_full) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Redis has reached its maxmemory, and new work is refused.

      - alert: FlowtimePoolsLeftOut
        expr: max(flowtime_pools_left_out) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Some pools have no metrics, and so no alerts.

      - alert: FlowtimePoolUnreadable
        expr: max(flowtime_unreadable_pools) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A pool in Redis is damaged or of a newer format. The log names it.

      - alert: FlowtimeRequestsFailing
        expr: |
          sum(rate(flowtime_requests_total{route=~"/v1/pools.*", status=~"5.."}[5m]))
            / sum(rate(flowtime_requests_total{route=~"/v1/pools.*"}[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of requests fail. Redis may be full.

      - alert: FlowtimeAssignmentsSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(flowtime_request_duration_seconds_bucket{
            method="POST", route="/v1/pools/{pool}/assignments"}[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of calls for assignments take more than 250 ms.

  - name: flowtime-pools
    rules:
      - alert: FlowtimeNoMachines
        expr: |
          max by (pool) (flowtime_tasks{state="ready"}) > 0
            and max by (pool) (flowtime_slots) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Pool {{ $labels.pool }} has ready tasks and no machine that is up."

      - alert: FlowtimePoolStalled
        expr: |
          max by (pool) (flowtime_tasks{state="ready"}) > 0
            and max by (pool) (flowtime_slots) > 0
            and max by (pool) (flowtime_utilisation_ratio) == 0
            unless sum by (pool) (rate(flowtime_assignments_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} has ready tasks and idle machines, but nothing is assigned."

      - alert: FlowtimeFarAboveBound
        expr: |
          sum by (pool) (increase(flowtime_workflow_flowtime_seconds_sum[1h]))
            / sum by (pool) (increase(flowtime_workflow_lower_bound_seconds_sum[1h])) > 4
            and sum by (pool) (increase(flowtime_workflow_flowtime_seconds_count[1h])) >= 10
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Workflows in pool {{ $labels.pool }} take over 4 times their lower bound."

      - alert: FlowtimeTasksFailing
        expr: |
          sum by (pool) (rate(flowtime_assignments_ended_total{state=~"failed|lost"}[15m]))
            / sum by (pool) (rate(flowtime_assignments_ended_total[15m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 10% of attempts in pool {{ $labels.pool }} fail or are lost."

      - alert: FlowtimeMachinesUnhealthy
        expr: max by (pool) (flowtime_machines_by_health{health="unhealthy"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} avoids machines on which tasks fail that succeed elsewhere."

      # A short `task_timeout` revokes a task before it counts as overdue.
      - alert: FlowtimeAssignmentsOverdue
        expr: |
          max by (pool) (flowtime_overdue_assignments) > 0
            or sum by (pool) (increase(flowtime_timeouts_total[30m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Tasks in pool {{ $labels.pool }} run far past their expected finish, or timed out."

      # One kill now and then is the price of sizing, so a quiet pool needs several.
      - alert: FlowtimeSizingKillsTasks
        expr: |
          sum by (pool) (increase(flowtime_sizing_kills_total[1h]))
            / sum by (pool) (increase(flowtime_assignments_ended_total[1h])) > 0.02
            and sum by (pool) (increase(flowtime_sizing_kills_total[1h])) >= 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 2% of attempts in pool {{ $labels.pool }} outgrow the memory of their size."

      - alert: FlowtimeDeadlinesAtRisk
        expr: max by (pool) (flowtime_workflows_late + flowtime_workflows_at_risk) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Workflows in pool {{ $labels.pool }} are late, or are expected to be."

  - name: flowtime-learning
    rules:
      - alert: FlowtimeActorFallingBack
        expr: sum by (pool) (rate(flowtime_fallbacks_total[10m])) > 0
        for: 1m
        labels: { severity: info }
        annotations:
          summary: "A rule answers in place of the actor in pool {{ $labels.pool }}."

      - alert: FlowtimeWorkerDown
        expr: max(up{job="flowtime-worker"}) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No worker answers. Tasks are still placed, but nothing is learnt.

      - alert: FlowtimeWorkerFailing
        expr: sum by (pool) (rate(flowtime_worker_errors_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The worker keeps failing on pool {{ $labels.pool }}. Its log has the cause."

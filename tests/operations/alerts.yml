# promtool's tests of the alerts. Most cases hold a healthy series too, which must not fire.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: processes and Redis
    interval: 1m
    input_series:
      - { series: 'up{job="flowtime-api", instance="a"}', values: 1 1 0x20 }
      - { series: 'up{job="flowtime-api", instance="b"}', values: 1 1 0 1x20 }
      - { series: 'flowtime_redis_up{instance="b"}', values: 1x4 0x20 }
      - { series: 'flowtime_redis_writable{instance="b"}', values: 1x4 0x20 }
      - { series: 'flowtime_redis_full{instance="b"}', values: 0x4 1x20 }
      - { series: 'flowtime_pools_left_out{instance="b"}', values: 1 0x3 2x20 }
      - { series: 'flowtime_unreadable_pools{instance="b"}', values: 0x4 1x20 }
      - { series: 'up{job="flowtime-worker", instance="a"}', values: 0x30 }
      - { series: 'up{job="flowtime-worker", instance="b"}', values: 1x14 0x15 }
    alert_rule_test:
      - { eval_time: 2m, alertname: FlowtimeApiDown }
      - eval_time: 3m
        alertname: FlowtimeApiDown
        exp_alerts:
          - exp_labels: { severity: critical, job: flowtime-api, instance: a }
            exp_annotations: { summary: a does not answer. }
      - { eval_time: 4m, alertname: FlowtimeRedisUnreachable }
      - eval_time: 6m
        alertname: FlowtimeRedisUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, instance: b }
            exp_annotations: { summary: "b cannot read Redis, and answers 503." }
      - { eval_time: 4m, alertname: FlowtimeRedisNotWritable }
      - eval_time: 6m
        alertname: FlowtimeRedisNotWritable
        exp_alerts:
          - exp_labels: { severity: critical, instance: b }
            exp_annotations: { summary: b cannot write to Redis. Its /readyz says why. }
      - { eval_time: 4m, alertname: FlowtimeRedisFull }
      - eval_time: 6m
        alertname: FlowtimeRedisFull
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Redis has reached its maxmemory, and new work is refused." }
      - { eval_time: 16m, alertname: FlowtimePoolsLeftOut }
      - eval_time: 21m
        alertname: FlowtimePoolsLeftOut
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Some pools have no metrics, and so no alerts." }
      - { eval_time: 4m, alertname: FlowtimePoolUnreadable }
      - eval_time: 6m
        alertname: FlowtimePoolUnreadable
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A pool in Redis is damaged or of a newer format. The log names it.
      - { eval_time: 14m, alertname: FlowtimeWorkerDown }
      - eval_time: 26m
        alertname: FlowtimeWorkerDown
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: No worker answers. Tasks are still placed, but nothing is learnt.

  - name: requests that go bad after 20 minutes
    interval: 1m
    input_series:
      - { series: 'flowtime_requests_total{route="/v1/pools", status="200"}', values: 0+100x40 }
      - { series: 'flowtime_requests_total{route="/v1/pools", status="422"}', values: 0+50x40 }
      - { series: 'flowtime_requests_total{route="/healthz", status="200"}', values: 0+9000x40 }
      - series: 'flowtime_requests_total{route="/v1/pools", status="503"}'
        values: 0+1x19 20+30x20
      - series: 'flowtime_request_duration_seconds_bucket{method="POST", route="/v1/pools/{pool}/assignments", le="0.25"}'
        values: 0+100x19 2000+90x20
      - series: 'flowtime_request_duration_seconds_bucket{method="POST", route="/v1/pools/{pool}/assignments", le="1.0"}'
        values: 0+100x40
      - series: 'flowtime_request_duration_seconds_bucket{method="POST", route="/v1/pools/{pool}/assignments", le="+Inf"}'
        values: 0+100x40
    alert_rule_test:
      - { eval_time: 19m, alertname: FlowtimeRequestsFailing }
      - eval_time: 35m
        alertname: FlowtimeRequestsFailing
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: Over 5% of requests fail. Redis may be full. }
      - { eval_time: 19m, alertname: FlowtimeAssignmentsSlow }
      - eval_time: 38m
        alertname: FlowtimeAssignmentsSlow
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Over 1% of calls for assignments take more than 250 ms. }

  - name: ready tasks that wait
    interval: 1m
    input_series:
      - { series: 'flowtime_tasks{pool="bare", state="ready", instance="a"}', values: 3x20 }
      - { series: 'flowtime_tasks{pool="bare", state="ready", instance="b"}', values: 3x20 }
      - { series: 'flowtime_slots{pool="bare"}', values: 0x20 }
      - { series: 'flowtime_utilisation_ratio{pool="bare"}', values: 0x20 }
      - { series: 'flowtime_tasks{pool="unused", state="ready"}', values: 0x20 }
      - { series: 'flowtime_slots{pool="unused"}', values: 0x20 }
      - { series: 'flowtime_tasks{pool="stalled", state="ready"}', values: 3x20 }
      - { series: 'flowtime_slots{pool="stalled"}', values: 4x20 }
      - { series: 'flowtime_utilisation_ratio{pool="stalled"}', values: 0x20 }
      - { series: 'flowtime_tasks{pool="holding", state="ready"}', values: 3x20 }
      - { series: 'flowtime_slots{pool="holding"}', values: 4x20 }
      - { series: 'flowtime_utilisation_ratio{pool="holding"}', values: 0.5x20 }
      - { series: 'flowtime_tasks{pool="brisk", state="ready"}', values: 3x20 }
      - { series: 'flowtime_slots{pool="brisk"}', values: 4x20 }
      - { series: 'flowtime_utilisation_ratio{pool="brisk"}', values: 0x20 }
      - { series: 'flowtime_assignments_total{pool="brisk"}', values: 0+5x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: FlowtimeNoMachines
        exp_alerts:
          - exp_labels: { severity: critical, pool: bare }
            exp_annotations: { summary: Pool bare has ready tasks and no machine that is up. }
      - eval_time: 15m
        alertname: FlowtimePoolStalled
        exp_alerts:
          - exp_labels: { severity: warning, pool: stalled }
            exp_annotations:
              summary: Pool stalled has ready tasks and idle machines, but nothing is assigned.

  - name: slow and failing pools
    interval: 1m
    input_series:
      - { series: 'flowtime_workflow_flowtime_seconds_sum{pool="slow"}', values: 0+500x60 }
      - { series: 'flowtime_workflow_lower_bound_seconds_sum{pool="slow"}', values: 0+100x60 }
      - { series: 'flowtime_workflow_flowtime_seconds_count{pool="slow"}', values: 0+1x60 }
      - { series: 'flowtime_workflow_flowtime_seconds_sum{pool="fine"}', values: 0+200x60 }
      - { series: 'flowtime_workflow_lower_bound_seconds_sum{pool="fine"}', values: 0+100x60 }
      - { series: 'flowtime_workflow_flowtime_seconds_count{pool="fine"}', values: 0+1x60 }
      - { series: 'flowtime_workflow_flowtime_seconds_sum{pool="once"}', values: 0 900x60 }
      - { series: 'flowtime_workflow_lower_bound_seconds_sum{pool="once"}', values: 0 100x60 }
      - { series: 'flowtime_workflow_flowtime_seconds_count{pool="once"}', values: 0 1x60 }
      - { series: 'flowtime_assignments_ended_total{pool="slow", state="finished"}', values: 0+80x60 }
      - { series: 'flowtime_assignments_ended_total{pool="slow", state="failed"}', values: 0+7x60 }
      - { series: 'flowtime_assignments_ended_total{pool="slow", state="lost"}', values: 0+7x60 }
      - { series: 'flowtime_assignments_ended_total{pool="fine", state="finished"}', values: 0+80x60 }
      - { series: 'flowtime_assignments_ended_total{pool="fine", state="failed"}', values: 0+7x60 }
    alert_rule_test:
      - eval_time: 55m
        alertname: FlowtimeFarAboveBound
        exp_alerts:
          - exp_labels: { severity: warning, pool: slow }
            exp_annotations: { summary: Workflows in pool slow take over 4 times their lower bound. }
      - eval_time: 20m
        alertname: FlowtimeTasksFailing
        exp_alerts:
          - exp_labels: { severity: warning, pool: slow }
            exp_annotations: { summary: Over 10% of attempts in pool slow fail or are lost. }

  - name: bad machines and tasks that hang
    interval: 1m
    input_series:
      - { series: 'flowtime_machines_by_health{pool="bad", health="unhealthy"}', values: 1x30 }
      - { series: 'flowtime_machines_by_health{pool="fine", health="unhealthy"}', values: 0x30 }
      - { series: 'flowtime_machines_by_health{pool="fine", health="suspect"}', values: 1x30 }
      - { series: 'flowtime_overdue_assignments{pool="hung"}', values: 1x30 }
      - { series: 'flowtime_overdue_assignments{pool="fine"}', values: 1x10 0x20 }
      - { series: 'flowtime_overdue_assignments{pool="revoked"}', values: 0x30 }
      - { series: 'flowtime_timeouts_total{pool="revoked"}', values: 0 1x30 }
      - { series: 'flowtime_timeouts_total{pool="fine"}', values: 4x30 }
    alert_rule_test:
      - eval_time: 10m
        alertname: FlowtimeMachinesUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, pool: bad }
            exp_annotations:
              summary: Pool bad avoids machines on which tasks fail that succeed elsewhere.
      - eval_time: 20m
        alertname: FlowtimeAssignmentsOverdue
        exp_alerts:
          - exp_labels: { severity: warning, pool: hung }
            exp_annotations:
              summary: Tasks in pool hung run far past their expected finish, or timed out.
          - exp_labels: { severity: warning, pool: revoked }
            exp_annotations:
              summary: Tasks in pool revoked run far past their expected finish, or timed out.

  - name: kills by sizing
    interval: 1m
    input_series:
      - { series: 'flowtime_sizing_kills_total{pool="tight", instance="a"}', values: 0+1x120 }
      - { series: 'flowtime_sizing_kills_total{pool="tight", instance="b"}', values: 0+1x120 }
      - { series: 'flowtime_assignments_ended_total{pool="tight", state="finished"}', values: 0+70x120 }
      - { series: 'flowtime_assignments_ended_total{pool="tight", state="failed"}', values: 0+2x120 }
      - { series: 'flowtime_sizing_kills_total{pool="busy"}', values: 0+1x120 }
      - { series: 'flowtime_assignments_ended_total{pool="busy", state="finished"}', values: 0+70x120 }
      - { series: 'flowtime_sizing_kills_total{pool="quiet"}', values: 0x70 4x50 }
      - { series: 'flowtime_assignments_ended_total{pool="quiet", state="failed"}', values: 0x70 4x50 }
      - { series: 'flowtime_sizing_kills_total{pool="mended"}', values: 0+5x10 50x110 }
      - { series: 'flowtime_assignments_ended_total{pool="mended", state="finished"}', values: 0+5x120 }
    alert_rule_test:
      - eval_time: 100m
        alertname: FlowtimeSizingKillsTasks
        exp_alerts:
          - exp_labels: { severity: warning, pool: tight }
            exp_annotations:
              summary: Over 2% of attempts in pool tight outgrow the memory of their size.

  - name: deadlines
    interval: 1m
    input_series:
      - { series: 'flowtime_workflows_late{pool="behind"}', values: 0x7 1x5 }
      - { series: 'flowtime_workflows_at_risk{pool="behind"}', values: 1x7 0x5 }
      - { series: 'flowtime_workflows_late{pool="fine"}', values: 0x12 }
      - { series: 'flowtime_workflows_at_risk{pool="fine"}', values: 0x7 1x5 }
    alert_rule_test:
      - eval_time: 10m
        alertname: FlowtimeDeadlinesAtRisk
        exp_alerts:
          - exp_labels: { severity: warning, pool: behind }
            exp_annotations:
              summary: Workflows in pool behind are late, or are expected to be.

  - name: learning
    interval: 1m
    input_series:
      - { series: 'flowtime_fallbacks_total{pool="broken"}', values: 0+2x20 }
      - { series: 'flowtime_fallbacks_total{pool="mended"}', values: 7x20 }
      - { series: 'flowtime_worker_errors_total{pool="broken"}', values: 0+2x20 }
      - { series: 'flowtime_worker_errors_total{pool="mended"}', values: 0 1x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: FlowtimeActorFallingBack
        exp_alerts:
          - exp_labels: { severity: info, pool: broken }
            exp_annotations: { summary: A rule answers in place of the actor in pool broken. }
      - eval_time: 15m
        alertname: FlowtimeWorkerFailing
        exp_alerts:
          - exp_labels: { severity: warning, pool: broken }
            exp_annotations:
              summary: The worker keeps failing on pool broken. Its log has the cause.

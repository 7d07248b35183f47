# Add to Prometheus's rule_files. The nodes are scraped as the job `shepherd`; docs/monitoring.md shows how.
# The thresholds are a start: set those of waits and failures by what your callers expect.

groups:
  - name: shepherd-nodes
    rules:
      - alert: ShepherdDown
        expr: up{job="shepherd"} == 0 or absent(up{job="shepherd"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Shepherd {{ $labels.instance }} cannot be scraped."
          description: "See whether it runs, and whether Prometheus has a token with the role read."

      - alert: ShepherdLedgerDown
        expr: shepherd_ledger_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot commit, so it accepts and finishes no jobs."
          description: "The database is down or the disk is full. The node's log says which."

      - alert: ShepherdLedgerBehind
        expr: shepherd_ledger_behind == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The ledger of {{ $labels.instance }} is behind its store, and deletes nothing there."
          description: "Another copy of it has written there. Stop one, and run `shepherd restore --adopt` for the other."

      - alert: ShepherdNotReady
        expr: shepherd_ready == 0 and shepherd_ledger_up == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lacks storage, Docker or its registry."
          description: "GET /readyz names what is down. Queued jobs wait, and lose no attempt."

      - alert: ShepherdRestarting
        expr: changes(shepherd_process_start_time_seconds[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has started {{ $value }} times in 30 minutes."
          description: "The end of each run's log has the cause."

      - alert: ShepherdWaitersNearLimit
        expr: shepherd_waiters / shepherd_waiters_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of limits.waiters."
          description: "At the limit, requests that wait get 429."

  - name: shepherd-jobs
    rules:
      - alert: ShepherdQueueNearLimit
        expr: max by (job) (sum without (model) (shepherd_queued_jobs) / shepherd_queue_limit) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue is {{ $value | humanizePercentage }} full."
          description: "At limits.queued_jobs, submissions get 429."

      - alert: ShepherdJobsWaitLong
        expr: max by (job, model) (shepherd_queue_age_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job of {{ $labels.model }} has waited for {{ $value | humanizeDuration }}."
          description: "The job's field `waiting` says why."

      - alert: ShepherdJobsFail
        # Input that a model refuses is the caller's trouble.
        expr: |
          (sum by (job, model) (increase(shepherd_job_failures_total{kind!="input"}[15m])) >= 3)
          / sum by (job, model) (increase(shepherd_jobs_total[15m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the jobs of {{ $labels.model }} fail."
          description: "GET /v1/jobs?state=failed&model={{ $labels.model }} has their errors."

      - alert: ShepherdRunnersCrash
        expr: sum by (job, model) (increase(shepherd_job_reruns_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.model }} need several attempts."
          description: "Their history and their sheep's logs show how the runners ended."

      - alert: ShepherdLoadsFail
        expr: sum by (job, model) (increase(shepherd_load_failures_total[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "A version of {{ $labels.model }} does not load."
          description: "The node's log has the cause. If it came with a deployment, roll that back."

  - name: shepherd-sheep
    rules:
      - alert: ShepherdPoolThrashes
        expr: |
          avg by (instance, pool) (
            sum without (state) (rate(shepherd_sheep_seconds_total{state=~"loading|stopping"}[30m]))
          ) > 0.4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} spends {{ $value | humanizePercentage }} of its time swapping."
          description: "Add sheep, raise scheduler.max_wait, or let more runners park."

      - alert: ShepherdSheepLeftDrained
        expr: shepherd_sheep_state{state="draining"} == 1
        for: 12h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.sheep }} on {{ $labels.instance }} has been drained for 12 hours."
          description: "`shepherd resume` puts it back to work."

      - alert: ShepherdGpuLost
        expr: shepherd_gpu_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The driver on {{ $labels.instance }} does not answer for GPU {{ $labels.gpu }}."
          description: "Drain its sheep, and look at nvidia-smi and dmesg."

# promtool test rules alerts.test.yaml. Samples are a minute apart.
rule_files: [alerts.yaml]
tests:
  - name: a failover is no alarm, but standbys alone are
    interval: 1m
    input_series:
      - { series: 'sedcoord_leader{instance="a"}', values: 1 1 1 stale }
      - { series: 'sedcoord_leader{instance="b"}', values: 0 0 0 0 1 1 1 1 0 0 0 0 }
    alert_rule_test:
      - { alertname: SedcoordNoLeader, eval_time: 3m }
      - { alertname: SedcoordNoLeader, eval_time: 6m }
      - alertname: SedcoordNoLeader
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: &no-leader
              summary: No coordinator is leading, so no task can start or be recorded.

  - name: one installation's leader does not cover for another's
    interval: 1m
    input_series:
      - { series: 'sedcoord_leader{namespace="up"}', values: 1+0x10 }
      - { series: 'sedcoord_leader{namespace="down"}', values: 1 1 stale }
    alert_rule_test:
      - alertname: SedcoordNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: down }
            exp_annotations: *no-leader

  - name: no coordinator has ever answered
    interval: 1m
    alert_rule_test:
      - alertname: SedcoordNoLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: *no-leader

  - name: a lost worker is told of once, and not again when the count restarts
    interval: 1m
    input_series:
      - { series: 'sedcoord_workers_lost_total{instance="a"}', values: 0+0x4 1+0x24 0+0x10 }
    alert_rule_test:
      - { alertname: SedcoordWorkerLost, eval_time: 4m }
      - alertname: SedcoordWorkerLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A worker vanished with its tasks in the last 15 minutes.
      - { alertname: SedcoordWorkerLost, eval_time: 25m }
      - { alertname: SedcoordWorkerLost, eval_time: 32m }

  - name: of two jobs only the silent one is stalled
    interval: 1m
    input_series:
      - { series: 'sedcoord_task_silence_seconds{sweep="s", task="train a-1-s1"}', values: 0+60x15 }
      - { series: 'sedcoord_task_silence_seconds{sweep="s", task="train a-1-s2"}', values: 1+0x15 }
    alert_rule_test:
      - { alertname: SedcoordJobStalled, eval_time: 9m }
      - alertname: SedcoordJobStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, sweep: s, task: train a-1-s1 }
            exp_annotations:
              summary: train a-1-s1 of s has made no progress for 10 minutes.

  - name: a queue is an alarm only beside idle devices
    interval: 1m
    input_series:
      - { series: 'sedcoord_queued_tasks{sweep="wide"}', values: 3+0x40 }
      - { series: 'sedcoord_queued_tasks{sweep="done"}', values: 0+0x40 }
      - { series: 'sedcoord_devices{state="busy"}', values: 4+0x19 2+0x20 }
      - { series: 'sedcoord_devices{state="free"}', values: 0+0x19 2+0x20 }
      - { series: 'sedcoord_workers{state="ready"}', values: 1+0x40 }
    alert_rule_test:
      - { alertname: SedcoordQueueWithIdleDevices, eval_time: 19m }
      - { alertname: SedcoordQueueWithIdleDevices, eval_time: 30m }
      - alertname: SedcoordQueueWithIdleDevices
        eval_time: 36m
        exp_alerts:
          - exp_labels: { severity: warning, sweep: wide }
            exp_annotations:
              summary: Tasks of wide have waited for 15 minutes while devices stand idle.
      - { alertname: SedcoordQueueWithoutWorkers, eval_time: 36m }

  - name: having no workers is an alarm only beside a queue
    interval: 1m
    input_series:
      - { series: 'sedcoord_queued_tasks{sweep="s"}', values: 0+0x19 3+0x20 }
      - { series: 'sedcoord_workers{state="ready"}', values: 0+0x40 }
    alert_rule_test:
      - { alertname: SedcoordQueueWithoutWorkers, eval_time: 19m }
      - alertname: SedcoordQueueWithoutWorkers
        eval_time: 36m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Tasks have waited for 15 minutes, and no worker is taking any.

  - name: a dead meter is named, and an idle device's is not
    interval: 1m
    input_series:
      - { series: 'sedcoord_meter_working{worker="w", device="cuda:0"}', values: 1 1 0+0x5 }
      - { series: 'sedcoord_meter_working{worker="w", device="cuda:1"}', values: 1 1 stale }
    alert_rule_test:
      - { alertname: SedcoordMeterDead, eval_time: 1m }
      - alertname: SedcoordMeterDead
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, worker: w, device: "cuda:0" }
            exp_annotations:
              summary: The energy meter of cuda:0 on w has failed.

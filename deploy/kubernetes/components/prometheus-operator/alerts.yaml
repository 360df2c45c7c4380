# Made from prometheus/alerts.yaml by `python3 deploy/monitoring/generate`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sedcoord
spec:
  # docs/operations.md says what to do about each. `namespace` keeps installations apart, and may be absent.
  groups:
    - name: sedcoord
      rules:
        - alert: SedcoordNoLeader
          # Coordinators that are all down have no series, so the last hour says which installations there are.
          expr: |
            (group by (namespace) (last_over_time(sedcoord_leader[1h])) unless on (namespace) sedcoord_leader == 1)
            or absent_over_time(sedcoord_leader[1h])
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: No coordinator is leading, so no task can start or be recorded.

        - alert: SedcoordWorkerLost
          expr: sum by (namespace) (increase(sedcoord_workers_lost_total[15m])) > 0
          labels:
            severity: warning
          annotations:
            summary: A worker vanished with its tasks in the last 15 minutes.

        - alert: SedcoordJobStalled
          expr: max by (namespace, sweep, task) (sedcoord_task_silence_seconds) > 600
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.task }} of {{ $labels.sweep }} has made no progress for 10 minutes."

        - alert: SedcoordQueueWithIdleDevices
          expr: |
            max by (namespace, sweep) (sedcoord_queued_tasks) > 0
            and on (namespace) max by (namespace) (sedcoord_devices{state="free"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "Tasks of {{ $labels.sweep }} have waited for 15 minutes while devices stand idle."

        - alert: SedcoordQueueWithoutWorkers
          expr: |
            max by (namespace) (sedcoord_queued_tasks) > 0
            and on (namespace) max by (namespace) (sedcoord_workers{state="ready"}) == 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Tasks have waited for 15 minutes, and no worker is taking any.

        - alert: SedcoordMeterDead
          expr: min by (namespace, worker, device) (sedcoord_meter_working) == 0
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: "The energy meter of {{ $labels.device }} on {{ $labels.worker }} has failed."

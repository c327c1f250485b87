groups:
  - name: accelscope
    rules:
      - alert: AcceleratorLost
        expr: max without (figure, reason) (accelscope_figure_absent{reason="device_lost", partition="", slice=""})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }} is lost"

      # A card that hangs is `stale` first and `timed_out` later, so the reason is not a label here.
      - alert: AcceleratorDriverHanging
        expr: |
          max without (figure, reason) (
            accelscope_figure_absent{figure="memoryUsedBytes", reason=~"stale|timed_out|crashed", partition="", slice=""}
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The driver hangs or crashes on {{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }}"

      # Each fresh scrape of a slow card resets the rule above, which alone covers a share of 1.
      - alert: AcceleratorDriverSlow
        expr: |
          sum without (figure, reason) (count_over_time(
            accelscope_figure_absent{figure="memoryUsedBytes", reason=~"stale|timed_out|crashed", partition="", slice=""}[10m]
          ))
          / on (job, instance, id) group_left ()
          sum by (job, instance, id) (count_over_time(accelscope_accelerator_info[10m]))
          > 0.1 < 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }} has no fresh reading {{ humanizePercentage $value }} of the time"

      # Some libraries, such as Hygon's, MetaX's and Cambricon's, show a lost card only in this way.
      - alert: AcceleratorDriverErrors
        expr: |
          max without (figure, reason) (
            accelscope_figure_absent{figure="memoryUsedBytes", reason="driver_error", partition="", slice=""}
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The driver answers with errors for {{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }}; it may be lost"

      - alert: AcceleratorBackendFailed
        expr: max without (state, reason) (accelscope_backend_state{state="failed", reason!="not_requested"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.backend }} card on {{ $labels.instance }} can be read; run accelscope doctor there"

      # One alert for each fault, by its code. An application's XID is a warning, and never gets here.
      - alert: AcceleratorUnhealthy
        expr: |
          (
            accelscope_accelerator_health_issue{severity="fault"}
            or ignoring (code, severity) accelscope_accelerator_unhealthy == 1
          )
          unless ignoring (code, severity, figure, reason) accelscope_figure_absent{reason="device_lost"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The driver reports damage on {{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }}{{ with $labels.code }}: {{ . }}; accelscope check there says what to do{{ end }}"

      # AcceleratorErrorEvent reports XIDs at once.
      - alert: AcceleratorHealthWarning
        expr: accelscope_accelerator_health_issue{severity="warning", code!~"xid_.*"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }} has the warning {{ $labels.code }}; accelscope check there says what to do"

      - alert: AcceleratorUncorrectedEccErrors
        expr: accelscope_accelerator_ecc_uncorrected_errors_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }} has uncorrected ECC errors: {{ $value }}"

      - alert: AcceleratorCorrectedEccErrorsRising
        expr: increase(accelscope_accelerator_ecc_corrected_errors_total[1h]) > 100
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }} corrected over 100 ECC errors in an hour"

      # increase() misses a code's first event, since its counter begins at 1.
      - alert: AcceleratorErrorEvent
        expr: time() - max_over_time(accelscope_accelerator_error_event_timestamp_seconds[15m]) < 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }} reported error event (XID) {{ $labels.code }}"

      # A busy card at its power cap works as designed.
      - alert: AcceleratorThrottled
        expr: |
          max without (reason) (
            accelscope_accelerator_throttled{reason=~".*thermal|hardware_slowdown|power_brake"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Heat or the power supply slows {{ $labels.manufacturer }} card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }}"

      # Both series are left out if the load of any of the workload's processes was not measured.
      - alert: AcceleratorMemoryHeldIdle
        expr: accelscope_workload_idle_memory_bytes{kind!="other"} > 2^30 and accelscope_workload_cores_utilization_ratio == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.kind }} {{ or $labels.pod $labels.pod_uid $labels.container $labels.container_id $labels.batch_job $labels.slurm_job $labels.slurm_sluid $labels.user }} has held {{ humanize1024 $value }}B idle for an hour on card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }}"

      - alert: AcceleratorSliceOverMemoryCap
        expr: |
          (accelscope_slice_memory_used_bytes - accelscope_slice_memory_limit_bytes) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Slice {{ $labels.slice }} on card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }} is {{ humanize1024 $value }}B over its memory cap"

      # A limit on the cores holds on average, so a burst is no overshoot.
      - alert: AcceleratorSliceOverCoresCap
        expr: |
          avg_over_time(accelscope_slice_cores_utilization_ratio[10m])
          > accelscope_slice_cores_limit_ratio + 0.05
          and accelscope_slice_cores_over_limit
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Slice {{ $labels.slice }} on card {{ $labels.index }} ({{ $labels.id }}) on {{ $labels.instance }} takes {{ humanizePercentage $value }} of the card, which is over its cap"

      - alert: AcceleratorWorkloadsOverLimit
        expr: accelscope_workloads_over_limit > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} workloads on {{ $labels.instance }} have no series of their own; raise --max-workloads"

rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a lost card raises one alert, and a damaged one another
    interval: 1m
    input_series:
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="1",id="c1",figure="memoryUsedBytes",reason="device_lost"}', values: 1x10}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="1",id="c1",figure="fanRpm",reason="device_lost"}', values: 1x10}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="0",id="c0",figure="fanRpm",reason="unsupported"}', values: 1x10}
      - {series: 'accelscope_accelerator_unhealthy{instance="n",manufacturer="amd",index="0",id="c0"}', values: 1x10}
      - {series: 'accelscope_accelerator_unhealthy{instance="n",manufacturer="amd",index="1",id="c1"}', values: 1x10}
      - {series: 'accelscope_accelerator_unhealthy{instance="n",manufacturer="amd",index="2",id="c2"}', values: 0x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: AcceleratorLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: n, manufacturer: amd, index: 1, id: c1}
            exp_annotations: {summary: amd card 1 (c1) on n is lost}
      - eval_time: 6m
        alertname: AcceleratorUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, instance: n, manufacturer: amd, index: 0, id: c0}
            exp_annotations: {summary: The driver reports damage on amd card 0 (c0) on n}

  - name: each fault pages by its code, and no warning does
    interval: 1m
    input_series:
      - {series: 'accelscope_accelerator_unhealthy{instance="n",manufacturer="nvidia",index="0",id="c0"}', values: 1x20}
      - {series: 'accelscope_accelerator_health_issue{instance="n",manufacturer="nvidia",index="0",id="c0",code="xid_48",severity="fault"}', values: 1x20}
      - {series: 'accelscope_accelerator_unhealthy{instance="n",manufacturer="nvidia",index="1",id="c1"}', values: 0x20}
      - {series: 'accelscope_accelerator_health_issue{instance="n",manufacturer="nvidia",index="1",id="c1",code="xid_13",severity="warning"}', values: 1x20}
      - {series: 'accelscope_accelerator_health_issue{instance="n",manufacturer="nvidia",index="1",id="c1",code="pcie_link_narrow",severity="warning"}', values: 1x20}
      - {series: 'accelscope_accelerator_health_issue{instance="n",manufacturer="nvidia",index="2",id="c2",code="lost",severity="fault"}', values: 1x20}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="nvidia",index="2",id="c2",figure="fanRpm",reason="device_lost"}', values: 1x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: AcceleratorUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, instance: n, manufacturer: nvidia, index: 0, id: c0, code: xid_48}
            exp_annotations: {summary: "The driver reports damage on nvidia card 0 (c0) on n: xid_48; accelscope check there says what to do"}
      - eval_time: 16m
        alertname: AcceleratorHealthWarning
        exp_alerts:
          - exp_labels: {severity: warning, instance: n, manufacturer: nvidia, index: 1, id: c1, code: pcie_link_narrow}
            exp_annotations: {summary: nvidia card 1 (c1) on n has the warning pcie_link_narrow; accelscope check there says what to do}

  - name: a hang fires though its reason changes, and released drivers do not
    interval: 1m
    input_series:
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="0",id="c0",figure="memoryUsedBytes",reason="stale"}', values: 1 stale}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="0",id="c0",figure="memoryUsedBytes",reason="timed_out"}', values: _ 1 1 1 stale}
      - {series: 'accelscope_figure_absent{instance="m",manufacturer="amd",index="0",id="c0",figure="memoryUsedBytes",reason="not_requested"}', values: 1x10}
      - {series: 'accelscope_backend_state{instance="m",backend="amd",state="failed",reason="not_requested"}', values: 1x10}
      - {series: 'accelscope_backend_state{instance="n",backend="metax",state="failed",reason="no_library"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: AcceleratorDriverHanging}
      - eval_time: 2m
        alertname: AcceleratorDriverHanging
        exp_alerts:
          - exp_labels: {severity: critical, instance: n, manufacturer: amd, index: 0, id: c0}
            exp_annotations: {summary: The driver hangs or crashes on amd card 0 (c0) on n}
      - {eval_time: 5m, alertname: AcceleratorDriverHanging}
      - eval_time: 6m
        alertname: AcceleratorBackendFailed
        exp_alerts:
          - exp_labels: {severity: critical, instance: n, backend: metax}
            exp_annotations: {summary: No metax card on n can be read; run accelscope doctor there}

  - name: ECC
    interval: 1m
    input_series:
      - {series: 'accelscope_accelerator_ecc_uncorrected_errors_total{instance="n",manufacturer="amd",index="0",id="c0"}', values: 0 0 2x60}
      - {series: 'accelscope_accelerator_ecc_corrected_errors_total{instance="n",manufacturer="amd",index="0",id="c0"}', values: 5000+1x60}
      - {series: 'accelscope_accelerator_ecc_corrected_errors_total{instance="n",manufacturer="amd",index="1",id="c1"}', values: 0+5x60}
    alert_rule_test:
      - {eval_time: 1m, alertname: AcceleratorUncorrectedEccErrors}
      - eval_time: 2m
        alertname: AcceleratorUncorrectedEccErrors
        exp_alerts:
          - exp_labels: {severity: critical, instance: n, manufacturer: amd, index: 0, id: c0}
            exp_annotations: {summary: "amd card 0 (c0) on n has uncorrected ECC errors: 2"}
      - eval_time: 60m
        alertname: AcceleratorCorrectedEccErrorsRising
        exp_alerts:
          - exp_labels: {severity: warning, instance: n, manufacturer: amd, index: 1, id: c1}
            exp_annotations: {summary: amd card 1 (c1) on n corrected over 100 ECC errors in an hour}

  - name: the first XID fires, and ends after 15 minutes
    interval: 1m
    input_series:
      - {series: 'accelscope_accelerator_error_event_timestamp_seconds{instance="n",manufacturer="nvidia",index="0",id="c0",code="79"}', values: _ _ 110x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: AcceleratorErrorEvent
        exp_alerts:
          - exp_labels: {severity: warning, instance: n, manufacturer: nvidia, index: 0, id: c0, code: 79}
            exp_annotations: {summary: nvidia card 0 (c0) on n reported error event (XID) 79}
      - {eval_time: 18m, alertname: AcceleratorErrorEvent}

  - name: heat fires, and the power cap does not
    interval: 1m
    input_series:
      - {series: 'accelscope_accelerator_throttled{instance="n",manufacturer="amd",index="0",id="c0",reason="power_cap"}', values: 1x20}
      - {series: 'accelscope_accelerator_throttled{instance="n",manufacturer="amd",index="1",id="c1",reason="hardware_thermal"}', values: 1x20}
    alert_rule_test:
      - eval_time: 11m
        alertname: AcceleratorThrottled
        exp_alerts:
          - exp_labels: {severity: warning, instance: n, manufacturer: amd, index: 1, id: c1}
            exp_annotations: {summary: Heat or the power supply slows amd card 1 (c1) on n}

  - name: only a workload that measured as idle for the whole hour fires
    interval: 1m
    input_series:
      - {series: 'accelscope_workload_idle_memory_bytes{instance="n",index="0",id="c0",kind="user",user="ann"}', values: 4294967296x70}
      - {series: 'accelscope_workload_cores_utilization_ratio{instance="n",index="0",id="c0",kind="user",user="ann"}', values: 0x70}
      - {series: 'accelscope_workload_idle_memory_bytes{instance="n",index="0",id="c0",kind="user",user="bob"}', values: 4294967296x30 0 4294967296x38}
      - {series: 'accelscope_workload_cores_utilization_ratio{instance="n",index="0",id="c0",kind="user",user="bob"}', values: 0x30 0.5 0x38}
      - {series: 'accelscope_workload_memory_used_bytes{instance="n",index="1",id="c1",kind="user",user="unmeasured"}', values: 4294967296x70}
      - {series: 'accelscope_workloads_over_limit{instance="n"}', values: 7x70}
      - {series: 'accelscope_workloads_over_limit{instance="m"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: AcceleratorMemoryHeldIdle}
      - eval_time: 61m
        alertname: AcceleratorMemoryHeldIdle
        exp_alerts:
          - exp_labels: {severity: info, instance: n, index: 0, id: c0, kind: user, user: ann}
            exp_annotations: {summary: user ann has held 4GiB idle for an hour on card 0 (c0) on n}
      - eval_time: 16m
        alertname: AcceleratorWorkloadsOverLimit
        exp_alerts:
          - exp_labels: {severity: info, instance: n}
            exp_annotations: {summary: 7 workloads on n have no series of their own; raise --max-workloads}

  - name: a card that answers with errors fires, and one bad figure does not
    interval: 1m
    input_series:
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="0",id="c0",figure="fanRpm",reason="driver_error"}', values: 1x5}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="1",id="c1",figure="fanRpm",reason="driver_error"}', values: 1x5}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="1",id="c1",figure="memoryUsedBytes",reason="driver_error"}', values: 1x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: AcceleratorDriverErrors
        exp_alerts:
          - exp_labels: {severity: critical, instance: n, manufacturer: amd, index: 1, id: c1}
            exp_annotations: {summary: The driver answers with errors for amd card 1 (c1) on n; it may be lost}

  - name: a card that flaps is slow, and neither one blip nor a lasting hang is
    interval: 59s
    input_series:
      - {series: 'accelscope_accelerator_info{instance="n",manufacturer="amd",index="0",id="c0"}', values: 1x28}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="0",id="c0",figure="memoryUsedBytes",reason="stale"}', values: 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale}
      - {series: 'accelscope_accelerator_info{instance="n",manufacturer="amd",index="1",id="c1"}', values: 1x28}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="1",id="c1",figure="memoryUsedBytes",reason="stale"}', values: _x19 1 stale}
      - {series: 'accelscope_accelerator_info{instance="n",manufacturer="amd",index="2",id="c2"}', values: 1x28}
      - {series: 'accelscope_figure_absent{instance="n",manufacturer="amd",index="2",id="c2",figure="memoryUsedBytes",reason="stale"}', values: 1x28}
    alert_rule_test:
      - eval_time: 25m
        alertname: AcceleratorDriverSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: n, manufacturer: amd, index: 0, id: c0}
            exp_annotations: {summary: amd card 0 (c0) on n has no fresh reading 50% of the time}

  - name: a slice over a cap fires; one at its cap, a burst, a weight and an unread slice do not
    interval: 1m
    input_series:
      - {series: 'accelscope_slice_memory_limit_bytes{instance="n",index="0",id="c0",slice="a"}', values: 838860800x25}
      - {series: 'accelscope_slice_memory_used_bytes{instance="n",index="0",id="c0",slice="a"}', values: 1149239296x25}
      - {series: 'accelscope_slice_memory_limit_bytes{instance="n",index="0",id="c0",slice="b"}', values: 838860800x25}
      - {series: 'accelscope_slice_memory_used_bytes{instance="n",index="0",id="c0",slice="b"}', values: 838860800x25}
      - {series: 'accelscope_slice_cores_limit_ratio{instance="n",index="0",id="c0",slice="a"}', values: 0.25x25}
      - {series: 'accelscope_slice_cores_over_limit{instance="n",index="0",id="c0",slice="a"}', values: 1x25}
      - {series: 'accelscope_slice_cores_utilization_ratio{instance="n",index="0",id="c0",slice="a"}', values: 0.5x25}
      - {series: 'accelscope_slice_cores_limit_ratio{instance="n",index="0",id="c0",slice="b"}', values: 0.25x25}
      - {series: 'accelscope_slice_cores_over_limit{instance="n",index="0",id="c0",slice="b"}', values: 0x19 1 0x4}
      - {series: 'accelscope_slice_cores_utilization_ratio{instance="n",index="0",id="c0",slice="b"}', values: 0.2x19 0.9 0.2x4}
      - {series: 'accelscope_slice_cores_limit_ratio{instance="n",index="0",id="c0",slice="weight"}', values: 0.25x25}
      - {series: 'accelscope_slice_cores_utilization_ratio{instance="n",index="0",id="c0",slice="weight"}', values: 1x25}
      - {series: 'accelscope_figure_absent{instance="n",index="0",id="c0",slice="c",figure="memoryUsedBytes",reason="driver_error"}', values: 1x25}
    alert_rule_test:
      - eval_time: 20m
        alertname: AcceleratorSliceOverMemoryCap
        exp_alerts:
          - exp_labels: {severity: warning, instance: n, index: 0, id: c0, slice: a}
            exp_annotations: {summary: Slice a on card 0 (c0) on n is 296MiB over its memory cap}
      - eval_time: 20m
        alertname: AcceleratorSliceOverCoresCap
        exp_alerts:
          - exp_labels: {severity: warning, instance: n, index: 0, id: c0, slice: a}
            exp_annotations: {summary: "Slice a on card 0 (c0) on n takes 50% of the card, which is over its cap"}
      - {eval_time: 20m, alertname: AcceleratorDriverErrors, exp_alerts: []}

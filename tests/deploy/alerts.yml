# For promtool. A value is a minute; "0+60x30" rises by 60 a minute, for 30 minutes.
rule_files: [../../deploy/helm/svmserve/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: one server down is no outage, and both are
    interval: 1m
    input_series:
      - series: 'up{job="svmserve", instance="a"}'
        values: 1x5 0x30
      - series: 'up{job="svmserve", instance="b"}'
        values: 1x15 0x20
    alert_rule_test:
      - {eval_time: 14m, alertname: SvmserveDown}
      - eval_time: 20m
        alertname: SvmserveDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No svmserve server answers Prometheus."
              runbook: docs/guides/runbook.md#svmservedown

  - name: a pod is replaced, and then all of one namespace are gone while another runs
    interval: 1m
    input_series:
      - series: 'up{job="svmserve", namespace="shop", instance="a"}'
        values: 1x5 stale
      - series: 'up{job="svmserve", namespace="shop", instance="b"}'
        values: _x5 1x10 stale
      - series: 'up{job="svmserve", namespace="bank", instance="c"}'
        values: 1x200
    alert_rule_test:
      - {eval_time: 14m, alertname: SvmserveDown}
      - eval_time: 180m
        alertname: SvmserveDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop}
            exp_annotations:
              summary: "No svmserve server answers Prometheus."
              runbook: docs/guides/runbook.md#svmservedown

  - name: a slow start, and a wrong repository path in another namespace
    interval: 1m
    input_series:
      - series: 'svmserve_ready{job="svmserve", namespace="shop", instance="a"}'
        values: 0x3 1x30
      - series: 'svmserve_ready{job="svmserve", namespace="bank", instance="b"}'
        values: 0x30
    alert_rule_test:
      - {eval_time: 3m, alertname: SvmserveNoModel}
      - eval_time: 10m
        alertname: SvmserveNoModel
        exp_alerts:
          - exp_labels: {severity: critical, namespace: bank}
            exp_annotations:
              summary: "The servers run, but none has loaded a model."
              runbook: docs/guides/runbook.md#svmservenomodel

  - name: of three servers, one stops answering and one never loads
    interval: 1m
    input_series:
      - series: 'up{job="svmserve", instance="a"}'
        values: 1x40
      - series: 'svmserve_ready{job="svmserve", instance="a"}'
        values: 1x40
      - series: 'up{job="svmserve", instance="b"}'
        values: 1x5 0x35
      - series: 'up{job="svmserve", instance="c"}'
        values: 1x40
      - series: 'svmserve_ready{job="svmserve", instance="c"}'
        values: 0x40
    alert_rule_test:
      - {eval_time: 9m, alertname: SvmserveReplicaDown}
      - eval_time: 20m
        alertname: SvmserveReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: "The server b is down or has no model. Others answer."
              runbook: docs/guides/runbook.md#svmservereplicadown
          - exp_labels: {severity: warning, instance: c}
            exp_annotations:
              summary: "The server c is down or has no model. Others answer."
              runbook: docs/guides/runbook.md#svmservereplicadown

  - name: a new name takes a while to load, and then one never does
    interval: 1m
    input_series:
      - series: 'svmserve_ready{job="svmserve", instance="a"}'
        values: 1x40
      - series: 'svmserve_unserved_models{job="svmserve", instance="a"}'
        values: 1x5 0x5 1x30
    alert_rule_test:
      - {eval_time: 11m, alertname: SvmserveModelUnserved}
      - eval_time: 30m
        alertname: SvmserveModelUnserved
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "A model is in the repository, but a server has no version to answer for it."
              runbook: docs/guides/runbook.md#svmservemodelunserved

  - name: some callers name an absent model, and then all do
    interval: 1m
    input_series:
      - series: 'svmserve_requests_total{model="m", code="OK"}'
        values: 0+60x20 1200x30
      - series: 'svmserve_requests_total{code="NOT_FOUND"}'
        values: 0+600x50
    alert_rule_test:
      - {eval_time: 20m, alertname: SvmserveNothingSucceeds}
      - eval_time: 45m
        alertname: SvmserveNothingSucceeds
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Calls arrive, and none succeeds."
              runbook: docs/guides/runbook.md#svmservenothingsucceeds

  - name: one fault of the store, and then one every minute
    interval: 1m
    input_series:
      - series: 'svmserve_repository_up'
        values: 1x120
      - series: 'svmserve_repository_errors_total'
        values: 0x5 1x50 2+1x60
    alert_rule_test:
      - {eval_time: 40m, alertname: SvmserveRepositoryFlaky}
      - eval_time: 100m
        alertname: SvmserveRepositoryFlaky
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The model repository keeps failing now and then."
              runbook: docs/guides/runbook.md#svmserverepositoryflaky

  - name: callers' mistakes are quiet, and the server's faults fire
    interval: 1m
    input_series:
      - series: 'svmserve_requests_total{model="m", code="OK"}'
        values: 0+600x40
      - series: 'svmserve_requests_total{model="m", code="INVALID_ARGUMENT"}'
        values: 0+300x40
      - series: 'svmserve_requests_total{model="m", code="INTERNAL"}'
        values: 0x20 0+100x20
    alert_rule_test:
      - {eval_time: 20m, alertname: SvmserveErrors}
      - eval_time: 35m
        alertname: SvmserveErrors
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: "10% of the calls to m fail."
              runbook: docs/guides/runbook.md#svmserveerrors

  - name: quick calls, then slow ones
    interval: 1m
    input_series:
      - series: 'svmserve_request_duration_seconds_bucket{model="m", method="Predict", le="0.25"}'
        values: 0+600x19 12000x25
      - series: 'svmserve_request_duration_seconds_bucket{model="m", method="Predict", le="0.5"}'
        values: 0+600x19 12000x25
      - series: 'svmserve_request_duration_seconds_bucket{model="m", method="Predict", le="1.5"}'
        values: 0+600x45
      - series: 'svmserve_request_duration_seconds_bucket{model="m", method="Predict", le="+Inf"}'
        values: 0+600x45
    alert_rule_test:
      - {eval_time: 20m, alertname: SvmserveSlow}
      - eval_time: 40m
        alertname: SvmserveSlow
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "One call in a hundred to m takes over 1.49s."
              runbook: docs/guides/runbook.md#svmserveslow

  - name: a rare refusal, then many
    interval: 1m
    input_series:
      - series: 'svmserve_requests_total{model="m", code="OK"}'
        values: 0+1000x40
      - series: 'svmserve_refusals_total{reason="busy"}'
        values: 0+1x19 20+200x20
    alert_rule_test:
      - {eval_time: 20m, alertname: SvmserveRejecting}
      - eval_time: 35m
        alertname: SvmserveRejecting
        exp_alerts:
          - exp_labels: {severity: warning, reason: busy}
            exp_annotations:
              summary: "20% of calls are refused as busy."
              runbook: docs/guides/runbook.md#svmserverejecting

  - name: a failure that passes, then one that stays
    interval: 1m
    input_series:
      - series: 'svmserve_failing_versions'
        values: 0 0 1 0x10 1x10
    alert_rule_test:
      - {eval_time: 2m, alertname: SvmserveLoadFailed}
      - {eval_time: 10m, alertname: SvmserveLoadFailed}
      - eval_time: 20m
        alertname: SvmserveLoadFailed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A version or an alias file does not load."
              runbook: docs/guides/runbook.md#svmserveloadfailed

  - name: a blip, then an outage
    interval: 1m
    input_series:
      - series: 'svmserve_repository_up'
        values: 1 0 0 0 1x10 0x15
    alert_rule_test:
      - {eval_time: 3m, alertname: SvmserveRepositoryDown}
      - {eval_time: 12m, alertname: SvmserveRepositoryDown}
      - eval_time: 25m
        alertname: SvmserveRepositoryDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The model repository cannot be read. Loaded models go on serving."
              runbook: docs/guides/runbook.md#svmserverepositorydown

  - name: a share that is always high or rests on few rows is quiet, and one that rises fires
    interval: 1m
    input_series:
      - series: 'svmserve_decisions_total{model="m", decision="yes"}'
        values: 0+900x200
      - series: 'svmserve_decisions_total{model="m", decision="dont_know"}'
        values: 0+100x119 12000+600x80
      - series: 'svmserve_decisions_total{model="wary", decision="yes"}'
        values: 0+100x200
      - series: 'svmserve_decisions_total{model="wary", decision="dont_know"}'
        values: 0+900x200
      - series: 'svmserve_decisions_total{model="idle", decision="yes"}'
        values: 0+1x200
      - series: 'svmserve_decisions_total{model="idle", decision="dont_know"}'
        values: 0x119 0+1x80
    alert_rule_test:
      - {eval_time: 120m, alertname: SvmserveDontKnowRising}
      - eval_time: 160m
        alertname: SvmserveDontKnowRising
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "m now does not know for 40% of rows."
              runbook: docs/guides/runbook.md#svmservedontknowrising

  - name: out-of-scope rows rise for two routers, and one of them also stops knowing the rows in scope
    interval: 1m
    input_series:
      - series: 'svmserve_decisions_total{model="sound", decision="yes"}'
        values: 0+90x200
      - series: 'svmserve_decisions_total{model="sound", decision="dont_know"}'
        values: 0+20x119 2400+210x80
      - series: 'svmserve_out_of_scope_rows_total{model="sound"}'
        values: 0+10x119 1200+200x80
      - series: 'svmserve_decisions_total{model="lost", decision="yes"}'
        values: 0+90x119 10800+50x80
      - series: 'svmserve_decisions_total{model="lost", decision="dont_know"}'
        values: 0+20x119 2400+250x80
      - series: 'svmserve_out_of_scope_rows_total{model="lost"}'
        values: 0+10x119 1200+200x80
    alert_rule_test:
      - eval_time: 160m
        alertname: SvmserveDontKnowRising
        exp_alerts:
          - exp_labels: {severity: warning, model: lost}
            exp_annotations:
              summary: "lost now does not know for 50% of rows."
              runbook: docs/guides/runbook.md#svmservedontknowrising

  - name: a short burst of score drift, then a lasting one
    interval: 1m
    input_series:
      - series: 'svmserve_score_drift{model="m", version="1"}'
        values: 0.4x10 0.05x40 0.4x40
    alert_rule_test:
      - {eval_time: 10m, alertname: SvmserveScoreDrift}
      - {eval_time: 50m, alertname: SvmserveScoreDrift}
      - eval_time: 90m
        alertname: SvmserveScoreDrift
        exp_alerts:
          - exp_labels: {severity: warning, model: m, version: "1"}
            exp_annotations:
              summary: "The scores of m@1 are unlike those of training."
              runbook: docs/guides/runbook.md#svmservescoredrift

  - name: a short burst of feature drift, then a lasting one
    interval: 1m
    input_series:
      - series: 'svmserve_feature_drift_max{model="m", version="1"}'
        values: 0.4x10 0.05x40 0.4x40
    alert_rule_test:
      - {eval_time: 10m, alertname: SvmserveFeatureDrift}
      - {eval_time: 50m, alertname: SvmserveFeatureDrift}
      - eval_time: 90m
        alertname: SvmserveFeatureDrift
        exp_alerts:
          - exp_labels: {severity: warning, model: m, version: "1"}
            exp_annotations:
              summary: "A feature of m@1 is unlike that of training."
              runbook: docs/guides/runbook.md#svmservefeaturedrift

  - name: a broken promise in the version that answers, until it is rolled back
    interval: 1m
    input_series:
      - series: 'svmserve_verdict_broken{model="m", version="2", kind="error_class", label="late", instance="a"}'
        values: 0x19 1x180
      - series: 'svmserve_verdict_broken{model="m", version="2", kind="error_class", label="late", instance="b"}'
        values: 0x19 1x180
      - series: 'svmserve_verdict_broken{model="m", version="2", kind="miss", instance="a"}'
        values: 0x200
      - series: 'svmserve_verdict_broken{model="m", version="1", kind="miss", instance="a"}'
        values: 1x200
      - series: 'svmserve_decisions_total{model="m", version="1", decision="yes"}'
        values: 500x200
      - series: 'svmserve_decisions_total{model="m", version="2", decision="yes"}'
        values: 0+10x59 600x140
    alert_rule_test:
      - {eval_time: 19m, alertname: SvmservePromiseBroken}
      - eval_time: 30m
        alertname: SvmservePromiseBroken
        exp_alerts:
          - exp_labels: {severity: critical, model: m, version: "2", kind: error_class, label: late}
            exp_annotations:
              summary: "m@2 breaks its promise error_class for late."
              runbook: docs/guides/runbook.md#svmservepromisebroken
      - {eval_time: 130m, alertname: SvmservePromiseBroken}

  # Time starts at 0 here. Half an hour on, the first verdict is three days old, and the second ten.
  - name: a gate that has stopped, a new version that nobody labels, and a model that was never gated
    interval: 1m
    input_series:
      - series: 'svmserve_verdict_timestamp_seconds{model="stopped", version="1"}'
        values: -257400x60
      - series: 'svmserve_decisions_total{model="stopped", version="1", decision="yes"}'
        values: 0+10x60
      - series: 'svmserve_verdict_timestamp_seconds{model="unlabelled", version="1"}'
        values: -862200x5
      - series: 'svmserve_promise_confidence{model="unlabelled", version="2"}'
        values: 0.95x60
      - series: 'svmserve_decisions_total{model="unlabelled", version="2", decision="yes"}'
        values: 0+10x60
      - series: 'svmserve_verdict_timestamp_seconds{model="tested", version="1"}'
        values: -9000000x60
      - series: 'svmserve_verdict_timestamp_seconds{model="tested", version="2"}'
        values: 0x60
      - series: 'svmserve_promise_confidence{model="tested", version="2"}'
        values: 0.95x60
      - series: 'svmserve_decisions_total{model="tested", version="2", decision="yes"}'
        values: 0+10x60
      - series: 'svmserve_promise_confidence{model="ungated", version="1"}'
        values: 0.95x60
      - series: 'svmserve_decisions_total{model="ungated", version="1", decision="yes"}'
        values: 0+10x60
    alert_rule_test:
      - {eval_time: 30m, alertname: SvmserveVerdictStale}
      - eval_time: 50m
        alertname: SvmserveVerdictStale
        exp_alerts:
          - exp_labels: {severity: warning, model: stopped, version: "1"}
            exp_annotations:
              summary: "The promises of stopped@1 are not being tested."
              runbook: docs/guides/runbook.md#svmserveverdictstale
          - exp_labels: {severity: warning, model: unlabelled, version: "2"}
            exp_annotations:
              summary: "The promises of unlabelled@2 are not being tested."
              runbook: docs/guides/runbook.md#svmserveverdictstale

  - name: a burst of dropped rows, then a full disk
    interval: 1m
    input_series:
      - series: 'svmserve_decision_log_rows_total{model="m", version="1", outcome="written"}'
        values: 0+300x60
      - series: 'svmserve_decision_log_rows_total{model="m", version="1", outcome="dropped"}'
        values: 0x4 900x55
      - series: 'svmserve_decision_log_rows_total{model="m", version="1", outcome="error"}'
        values: 0x29 0+100x30
    alert_rule_test:
      - {eval_time: 8m, alertname: SvmserveLogLosingRows}
      - {eval_time: 25m, alertname: SvmserveLogLosingRows}
      - eval_time: 50m
        alertname: SvmserveLogLosingRows
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "25% of the answers of m do not reach the decision log."
              runbook: docs/guides/runbook.md#svmserveloglosingrows

rule_files: [alerts.yaml]
tests:
  # Scrapes stop after ten minutes.
  - interval: 1m
    input_series:
      - {series: 'fleetwatch_ready{job="f", instance="a"}', values: 1+0x10 stale}
    alert_rule_test:
      - eval_time: 14m
        alertname: FleetwatchDown
      - eval_time: 17m
        alertname: FleetwatchDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No replica of cluster-manager is being scraped.}

  # One replica syncs slowly, and one never does.
  - interval: 1m
    input_series:
      - {series: 'fleetwatch_ready{job="f", instance="a"}', values: 0+0x10 1+0x10}
      - {series: 'fleetwatch_ready{job="f", instance="b"}', values: 0+0x20}
    alert_rule_test:
      - eval_time: 9m
        alertname: FleetwatchNotReady
      - eval_time: 16m
        alertname: FleetwatchNotReady
        exp_alerts:
          - exp_labels: {severity: critical, job: f, instance: b}
            exp_annotations:
              summary: The first sync of b has not settled, so its gateway answers 503.

  # A dead member is one alert, whatever the number of its caches and of replicas. In a live one, a
  # forbidden resource is an alert, and a resource that is not served is none.
  - interval: 1m
    input_series:
      - {series: 'fleetwatch_member_ready{job="f", instance="a", cluster="dead"}', values: 0+0x20}
      - {series: 'fleetwatch_member_ready{job="f", instance="b", cluster="dead"}', values: 0+0x20}
      - {series: 'fleetwatch_member_ready{job="f", instance="a", cluster="live"}', values: 1+0x20}
      - {series: 'fleetwatch_cache_state{job="f", cluster="dead", resource="pods", state="Synced"}', values: 0+0x20}
      - {series: 'fleetwatch_cache_state{job="f", cluster="live", resource="pods", state="Synced"}', values: 1+0x20}
      - {series: 'fleetwatch_cache_state{job="f", cluster="live", resource="nodes", state="Synced"}', values: 0+0x20}
      - {series: 'fleetwatch_cache_failure{job="f", cluster="live", resource="nodes", reason="Forbidden"}', values: 1+0x20}
      - {series: 'fleetwatch_cache_state{job="f", cluster="live", resource="widgets", state="Synced"}', values: 0+0x20}
      - {series: 'fleetwatch_cache_failure{job="f", cluster="live", resource="widgets", reason="NotServed"}', values: 1+0x20}
    alert_rule_test:
      - eval_time: 4m
        alertname: FleetwatchMemberNotReady
      - eval_time: 6m
        alertname: FleetwatchMemberNotReady
        exp_alerts:
          - exp_labels: {severity: warning, job: f, cluster: dead}
            exp_annotations: {summary: "dead cannot be reached, or refuses the credentials."}
      - eval_time: 11m
        alertname: FleetwatchCacheNotSynced
        exp_alerts:
          - exp_labels: {severity: warning, job: f, cluster: live, resource: nodes}
            exp_annotations: {summary: "live answers, but its nodes are stale or missing."}

  # Each of these has a twin that stays below its threshold, or passes it only briefly.
  - interval: 1m
    input_series:
      - {series: 'fleetwatch_cache_skipped_objects{job="f", cluster="eu", resource="pods"}', values: 2+0x40}
      - {series: 'fleetwatch_cache_skipped_objects{job="f", cluster="us", resource="pods"}', values: 0+0x40}
      - {series: 'fleetwatch_cache_relists_total{job="f", cluster="eu", resource="pods"}', values: 0+1x40}
      - {series: 'fleetwatch_cache_relists_total{job="f", cluster="us", resource="pods"}', values: 0+0x15 3+0x25}
      - {series: 'fleetwatch_problems{job="f"}', values: 1+0x40}
      - {series: 'fleetwatch_problems{job="g"}', values: 0+0x35 1+0x5}
      - {series: 'fleetwatch_gateway_refusals_total{job="f", instance="a", reason="throttled"}', values: 0+5x40}
      - {series: 'fleetwatch_gateway_refusals_total{job="f", instance="b", reason="denied"}', values: 0+5x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: FleetwatchObjectsSkipped
        exp_alerts:
          - exp_labels: {severity: warning, job: f, cluster: eu, resource: pods}
            exp_annotations: {summary: 2 pods of eu are too large to cache.}
      - eval_time: 40m
        alertname: FleetwatchFrequentRelists
        exp_alerts:
          - exp_labels: {severity: warning, job: f, cluster: eu, resource: pods}
            exp_annotations:
              summary: The pods of eu keep being listed again, which loads its API server.
      - eval_time: 40m
        alertname: FleetwatchInventoryProblem
        exp_alerts:
          - exp_labels: {severity: warning, job: f}
            exp_annotations:
              summary: The list of members has a fault. The status page says what it is.
      - eval_time: 40m
        alertname: FleetwatchGatewayThrottling
        exp_alerts:
          - exp_labels: {severity: warning, job: f, instance: a, reason: throttled}
            exp_annotations:
              summary: a answers 429. Add a replica, or raise --max-requests or --max-watches.

  # A hub that is down is one alert, though it is a problem with the list of members too.
  - interval: 1m
    input_series:
      - {series: 'fleetwatch_hub_ready{job="f", instance="a"}', values: 0+0x20}
      - {series: 'fleetwatch_hub_ready{job="f", instance="b"}', values: 0+0x20}
      - {series: 'fleetwatch_problems{job="f", instance="a"}', values: 2+0x20}
      - {series: 'fleetwatch_hub_ready{job="g", instance="a"}', values: 1+0x18 0 1}
    alert_rule_test:
      - eval_time: 19m
        alertname: FleetwatchHubDown
        exp_alerts:
          - exp_labels: {severity: critical, job: f}
            exp_annotations:
              summary: The hub cannot be reached, or refuses the credentials. Its tokens cannot be checked, and status is not written.
      - eval_time: 19m
        alertname: FleetwatchInventoryProblem

  # One replica has lost lines just now, and the other long ago.
  - interval: 1m
    input_series:
      - {series: 'fleetwatch_audit_lost_lines_total{job="f", instance="a"}', values: 0+0x28 7+0x2}
      - {series: 'fleetwatch_audit_lost_lines_total{job="f", instance="b"}', values: 0 7+0x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: FleetwatchAuditLinesLost
        exp_alerts:
          - exp_labels: {severity: warning, job: f, instance: a}
            exp_annotations:
              summary: The audit log of a lacks requests, because it could not be written.

  - name: members that only one replica misses are held, and that replica is cut off
    interval: 1m
    input_series:
      - {series: 'fleetwatch_unheld_members{job="fw", instance="a"}', values: 3x20}
      - {series: 'fleetwatch_unheld_members{job="fw", instance="b"}', values: 0x9 2x10}
      - {series: 'fleetwatch_unreachable_peers{job="fw", instance="a"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: FleetwatchMembersUnheld}
      - eval_time: 9m
        alertname: FleetwatchPeerUnreachable
        exp_alerts:
          - exp_labels: {job: fw, instance: a, severity: warning}
            exp_annotations: {summary: a cannot reach 1 of the other replicas. Check the network between their pods.}
      - eval_time: 16m
        alertname: FleetwatchMembersUnheld
        exp_alerts:
          - exp_labels: {job: fw, severity: critical}
            exp_annotations: {summary: No replica holds 2 of the members. The status page names them.}

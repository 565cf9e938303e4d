# Prometheus alerting rules for cluster-manager. Test them with: promtool test rules alerts.test.yaml
#
# Several replicas hold each member, so a member's alerts fire for the job and not for each replica.
groups:
  - name: fleetwatch
    rules:
      - alert: FleetwatchDown
        expr: absent(fleetwatch_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of cluster-manager is being scraped.

      - alert: FleetwatchNotReady
        expr: fleetwatch_ready == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The first sync of {{ $labels.instance }} has not settled, so its gateway answers 503."

      - alert: FleetwatchHubDown
        expr: min by (job) (fleetwatch_hub_ready) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The hub cannot be reached, or refuses the credentials. Its tokens cannot be checked, and status is not written.

      # A member that no replica holds has no series of its own, so no other alert would tell of it.
      - alert: FleetwatchMembersUnheld
        expr: min by (job) (fleetwatch_unheld_members) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica holds {{ $value }} of the members. The status page names them."

      - alert: FleetwatchPeerUnreachable
        expr: fleetwatch_unreachable_peers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of the other replicas. Check the network between their pods."

      - alert: FleetwatchMemberNotReady
        expr: min by (job, cluster) (fleetwatch_member_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} cannot be reached, or refuses the credentials."

      # A member that is down has its own alert, and one that lacks a resource is not at fault.
      - alert: FleetwatchCacheNotSynced
        expr: |
          min by (job, cluster, resource) (fleetwatch_cache_state{state="Synced"}) == 0
          unless on (job, cluster) fleetwatch_member_ready == 0
          unless on (job, cluster, resource) fleetwatch_cache_failure{reason="NotServed"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} answers, but its {{ $labels.resource }} are stale or missing."

      - alert: FleetwatchObjectsSkipped
        expr: max by (job, cluster, resource) (fleetwatch_cache_skipped_objects) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.resource }} of {{ $labels.cluster }} are too large to cache."

      - alert: FleetwatchFrequentRelists
        expr: max by (job, cluster, resource) (increase(fleetwatch_cache_relists_total[30m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.resource }} of {{ $labels.cluster }} keep being listed again, which loads its API server."

      # A hub that is down has its own alert.
      - alert: FleetwatchInventoryProblem
        expr: max by (job) (fleetwatch_problems) > 0 unless on (job) fleetwatch_hub_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The list of members has a fault. The status page says what it is.

      - alert: FleetwatchGatewayThrottling
        expr: rate(fleetwatch_gateway_refusals_total{reason="throttled"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers 429. Add a replica, or raise --max-requests or --max-watches."

      - alert: FleetwatchAuditLinesLost
        expr: increase(fleetwatch_audit_lost_lines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit log of {{ $labels.instance }} lacks requests, because it could not be written."

# Prometheus rules for the cloud manager. The job is named after its Service, and
# scrapes /metrics and /metrics/slis of every replica.
groups:
  - name: tropopause-cloud-controller-manager
    rules:
      - alert: TropopauseNodeDeletionsHeld
        expr: max by (job) (tropopause_node_deletions_held{job="tropopause-cloud-controller-manager"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes are kept although the cloud does not show their instances.
          description: "Held Nodes: {{ $value }}. The account or region may be wrong. See their NodeDeletionHeld events."

      - alert: TropopauseCloudThrottled
        expr: sum by (job) (rate(tropopause_cloud_throttled_seconds_total{job="tropopause-cloud-controller-manager"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cloud is throttling the manager.
          description: "All loops are paused for {{ $value | humanizePercentage }} of the time."

      - alert: TropopauseOrphans
        expr: max by (job, kind) (tropopause_orphans{job="tropopause-cloud-controller-manager"}) > 0
        # Longer than the grace period after which --delete-orphans acts.
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: The cloud has resources of this cluster that nothing wants.
          description: "Orphans of kind {{ $labels.kind }}: {{ $value }}. See the OrphanFound events in kube-system."

      # The kubelet soon restarts such a container, so the alert looks back.
      - alert: TropopauseLoopStuck
        expr: min by (job, name) (min_over_time(kubernetes_healthcheck{job="tropopause-cloud-controller-manager", type="livez"}[30m])) == 0
        labels: {severity: warning}
        annotations:
          summary: A loop failed its liveness check in the last 30 minutes.
          description: "{{ $labels.name }} was stuck. See the pod's Unhealthy events and its previous log."

      # Not the gauge, which keeps the last result of a check that is no longer made.
      - alert: TropopauseLoopNotReady
        expr: sum by (job, name) (rate(kubernetes_healthchecks_total{job="tropopause-cloud-controller-manager", type="readyz", status!="success"}[2m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A loop lacks a permission, or cannot load its caches.
          description: "{{ $labels.name }} is not ready. The manager's /readyz page says why."

      # The window is longer than the longest backoff, so that rare retries keep it firing.
      - alert: TropopauseLoopFailing
        expr: sum by (job, controller) (rate(tropopause_syncs_total{job="tropopause-cloud-controller-manager", result=~"error|stuck"}[20m])) > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: A loop keeps failing on at least one object.
          description: "{{ $labels.controller }} keeps failing. See the Warning events, or the manager's /debug/loops page."

      - alert: TropopauseNoLeader
        expr: absent(leader_election_master_status{job="tropopause-cloud-controller-manager"} == 1)
        for: 5m
        labels: {severity: critical, job: tropopause-cloud-controller-manager}
        annotations:
          summary: No replica that Prometheus can reach holds the lease.
          description: Unless another manager has it, new Nodes stay tainted, and balancers, routes and disks are not kept.

rule_files: [../../../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a hold outlasts a change of leader
    interval: 1m
    input_series:
      - series: 'tropopause_node_deletions_held{job="tropopause-cloud-controller-manager", pod="a"}'
        values: 0x4 2x5 stale
      - series: 'tropopause_node_deletions_held{job="tropopause-cloud-controller-manager", pod="b"}'
        values: _x11 2x15 0x10
    alert_rule_test:
      - {alertname: TropopauseNodeDeletionsHeld, eval_time: 15m}
      - alertname: TropopauseNodeDeletionsHeld
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: tropopause-cloud-controller-manager, severity: warning}
            exp_annotations:
              summary: Nodes are kept although the cloud does not show their instances.
              description: "Held Nodes: 2. The account or region may be wrong. See their NodeDeletionHeld events."
      - {alertname: TropopauseNodeDeletionsHeld, eval_time: 30m}

  - name: light throttling, and then heavy
    interval: 1m
    input_series:
      - series: 'tropopause_cloud_throttled_seconds_total{job="tropopause-cloud-controller-manager"}'
        values: 0+1x30 60+30x30
    alert_rule_test:
      - {alertname: TropopauseCloudThrottled, eval_time: 30m}
      - alertname: TropopauseCloudThrottled
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: tropopause-cloud-controller-manager, severity: warning}
            exp_annotations:
              summary: The cloud is throttling the manager.
              description: "All loops are paused for 50% of the time."

  - name: one orphan is deleted after its grace period, and one stays
    interval: 1m
    input_series:
      - series: 'tropopause_orphans{job="tropopause-cloud-controller-manager", kind="Volume"}'
        values: 1x120
      - series: 'tropopause_orphans{job="tropopause-cloud-controller-manager", kind="LoadBalancer"}'
        values: 1x70 0x50
    alert_rule_test:
      - {alertname: TropopauseOrphans, eval_time: 69m}
      - alertname: TropopauseOrphans
        eval_time: 95m
        exp_alerts:
          - exp_labels: {job: tropopause-cloud-controller-manager, severity: warning, kind: Volume}
            exp_annotations:
              summary: The cloud has resources of this cluster that nothing wants.
              description: "Orphans of kind Volume: 1. See the OrphanFound events in kube-system."

  - name: one failed scrape is remembered after the restart
    interval: 1m
    input_series:
      - series: 'kubernetes_healthcheck{job="tropopause-cloud-controller-manager", name="service-lb-controller", type="livez"}'
        values: 1x9 0 1x50
      - series: 'kubernetes_healthcheck{job="tropopause-cloud-controller-manager", name="cloud-node-controller", type="readyz"}'
        values: 0x60
    alert_rule_test:
      - {alertname: TropopauseLoopStuck, eval_time: 9m}
      - alertname: TropopauseLoopStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: tropopause-cloud-controller-manager, severity: warning, name: service-lb-controller}
            exp_annotations:
              summary: A loop failed its liveness check in the last 30 minutes.
              description: "service-lb-controller was stuck. See the pod's Unhealthy events and its previous log."
      - {alertname: TropopauseLoopStuck, eval_time: 45m}

  - name: a slow start, and then a lost permission
    interval: 1m
    input_series:
      - series: 'kubernetes_healthcheck{job="tropopause-cloud-controller-manager", name="node-route-controller", type="readyz"}'
        values: 0x3 1x10 0x20
      - series: 'kubernetes_healthchecks_total{job="tropopause-cloud-controller-manager", name="node-route-controller", type="readyz", status="error"}'
        values: 12+12x3 48x10 60+12x20
      - series: 'kubernetes_healthchecks_total{job="tropopause-cloud-controller-manager", name="node-route-controller", type="readyz", status="success"}'
        values: 0x3 12+12x10 132x20
      # This check failed once as the leader took over, and has not been made since.
      - series: 'kubernetes_healthcheck{job="tropopause-cloud-controller-manager", name="startup", type="readyz"}'
        values: 0x35
      - series: 'kubernetes_healthchecks_total{job="tropopause-cloud-controller-manager", name="startup", type="readyz", status="error"}'
        values: 1x35
    alert_rule_test:
      - {alertname: TropopauseLoopNotReady, eval_time: 12m}
      - alertname: TropopauseLoopNotReady
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: tropopause-cloud-controller-manager, severity: critical, name: node-route-controller}
            exp_annotations:
              summary: A loop lacks a permission, or cannot load its caches.
              description: "node-route-controller is not ready. The manager's /readyz page says why."

  - name: a burst of errors, conflicts, and a retry every five minutes
    interval: 5m
    input_series:
      - series: 'tropopause_syncs_total{job="tropopause-cloud-controller-manager", controller="cloud-node-controller", result="error"}'
        values: 0+50x2 100x15
      - series: 'tropopause_syncs_total{job="tropopause-cloud-controller-manager", controller="cloud-node-controller", result="conflict"}'
        values: 0+5x15
      - series: 'tropopause_syncs_total{job="tropopause-cloud-controller-manager", controller="service-lb-controller", result="stuck"}'
        values: 0+1x15
    alert_rule_test:
      - {alertname: TropopauseLoopFailing, eval_time: 30m}
      - alertname: TropopauseLoopFailing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: tropopause-cloud-controller-manager, severity: warning, controller: service-lb-controller}
            exp_annotations:
              summary: A loop keeps failing on at least one object.
              description: "service-lb-controller keeps failing. See the Warning events, or the manager's /debug/loops page."

  - name: a handover, then only a standby, then no replica
    interval: 1m
    input_series:
      - series: 'leader_election_master_status{job="tropopause-cloud-controller-manager", pod="a"}'
        values: 1x5 0x24 stale
      - series: 'leader_election_master_status{job="tropopause-cloud-controller-manager", pod="b"}'
        values: 0x6 1x10 stale
    alert_rule_test:
      - {alertname: TropopauseNoLeader, eval_time: 6m}
      - {alertname: TropopauseNoLeader, eval_time: 15m}
      - alertname: TropopauseNoLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: tropopause-cloud-controller-manager, severity: critical}
            exp_annotations:
              summary: No replica that Prometheus can reach holds the lease.
              description: "Unless another manager has it, new Nodes stay tainted, and balancers, routes and disks are not kept."
      - alertname: TropopauseNoLeader
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: tropopause-cloud-controller-manager, severity: critical}
            exp_annotations:
              summary: No replica that Prometheus can reach holds the lease.
              description: "Unless another manager has it, new Nodes stay tainted, and balancers, routes and disks are not kept."

# Alerts for mcring. List this file under `rule_files`; docs/operations.md has the remedies.
# After a change, run: promtool test rules alerts_test.yml
groups:
  - name: mcring
    rules:
      # The only rule that depends on the job's name.
      - alert: McringDown
        expr: up{job=~".*mcring.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: McringWorkerStuck
        expr: mcring_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A worker thread of {{ $labels.instance }} is stuck."

      - alert: McringRequestsFailing
        expr: |
          sum by (job, instance, pool) (rate(mcring_requests_total{pool!="", outcome="failed"}[5m]))
            / sum by (job, instance, pool) (rate(mcring_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the requests for pool {{ $labels.pool }}
            get no reply at {{ $labels.instance }}.

      # A server that has left DNS is expected to be gone.
      - alert: McringServerDown
        expr: |
          mcring_server_state{state="up"} == 0
            unless ignoring (state) mcring_server_state{state="leaving"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot use {{ $labels.server }} of pool {{ $labels.pool }}
            {{- if $labels.zone }}, zone {{ $labels.zone }}{{ end }}.

      # A restart and its refill should take less than this. A pool with one zone never has more copies.
      - alert: McringSingleCopy
        expr: mcring_single_copy_ratio > 0 and count without (zone) (mcring_zone_own) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the keys of pool {{ $labels.pool }}
            have only one copy that {{ $labels.instance }} can read.

      - alert: McringNoCompleteCopy
        expr: mcring_no_copy_ratio > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the keys of pool {{ $labels.pool }}
            have no complete copy that {{ $labels.instance }} can read.

      # With three zones, this can last while every key still has two copies.
      - alert: McringRefillStuck
        expr: |
          mcring_server_readable == 0
            and changes(mcring_server_refill_ratio[5m]) == 0
            and ignoring (state) mcring_server_state{state="up"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} answers {{ $labels.instance }}, but is not catching up."

      - alert: McringRefillGap
        expr: mcring_server_refill_gap == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} of pool {{ $labels.pool }} lacks keys that its refill could not list."

      - alert: McringRefillLacksRoom
        expr: increase(mcring_refill_keys_without_room_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} left keys out of a refill, for lack of room."

      - alert: McringZoneRefusesValues
        expr: increase(mcring_zone_refusals_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A zone of pool {{ $labels.pool }} refuses values from {{ $labels.instance }} that another takes."

      - alert: McringServerFlapping
        expr: increase(mcring_server_outages_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing {{ $labels.server }}."

      # A purge cannot start while its server is out.
      - alert: McringPurgeStuck
        expr: |
          mcring_server_purge_pending == 1
            and ignoring (state) mcring_server_state{state="up"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not purged {{ $labels.server }} of its stale keys."

      # Servers are swept one at a time, so progress on any of them counts.
      - alert: McringSweepStuck
        expr: |
          max without (phase) (mcring_handover_phase{phase=~"sweeping|deleting"}) == 1
            unless on (job, instance) changes(mcring_sweep_done_keys[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is getting nowhere with the sweep of pool {{ $labels.pool }}."

      - alert: McringHandoverGaveUpKeys
        expr: increase(mcring_handover_given_up_keys_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gave up keys in a handover, for lack of {{ $labels.cause }}."

      - alert: McringHandoverGaveUpServer
        expr: increase(mcring_handover_given_up_servers_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gave up the keys of a server that it could not sweep."

      - alert: McringClusterNotServing
        expr: mcring_cluster_serving == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not in step with its cluster, so reads miss and writes fail."

      # A lapse is often over before the next scrape.
      - alert: McringClusterLapsed
        expr: increase(mcring_cluster_lapses_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} stopped serving for a while, out of step with its cluster."

      # A restart of each of three nodes of etcd can cost a lease.
      - alert: McringClusterLeaseLost
        expr: increase(mcring_cluster_leases_lost_total[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing its lease."

      - alert: McringClusterEtcdAway
        expr: mcring_cluster_etcd_away_seconds > 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of touch with etcd, so it can take part in no failover."

      - alert: McringClusterNoCoordinator
        expr: mcring_cluster_has_coordinator == 0 and mcring_cluster_has_lease == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches etcd, but its cluster has no coordinator."

      # Expelling a member and fencing it takes about one lease.
      - alert: McringClusterChangeStuck
        expr: mcring_cluster_change_seconds > 2 * mcring_cluster_lease_seconds
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is waiting for a change that its cluster cannot agree on."

      # Files differ for as long as an edit takes to reach most members.
      - alert: McringClusterFileDiffers
        expr: mcring_cluster_file_differs == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The file or DNS of {{ $labels.instance }} gives other servers or routes than its cluster has."

      # Proxies differ for as long as a change takes to reach them all.
      - alert: McringProxiesDisagree
        expr: count by (job) (count_values by (job) ("fingerprint", mcring_placement_fingerprint)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The proxies of {{ $labels.job }} place keys in {{ $value }} different ways."

      - alert: McringJournalNearLimit
        expr: mcring_journal_bytes / mcring_journal_limit_bytes > 0.8
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of limits.journal."

      - alert: McringServerSlow
        expr: histogram_quantile(0.99, rate(mcring_server_request_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} is slow to answer {{ $labels.instance }}."

      - alert: McringReloadFailed
        expr: mcring_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not apply its file, and may not survive a restart."

      - alert: McringUpgradeFailed
        expr: mcring_last_upgrade_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its new program, and may not survive a restart."

      - alert: McringStateUnwritten
        expr: mcring_state_write_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state, so a restart may serve stale values."

      - alert: McringClientsNearLimit
        expr: mcring_clients / mcring_clients_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of limits.clients."

      - alert: McringClientsRejected
        expr: increase(mcring_clients_rejected_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses new clients."

      - alert: McringMemoryNearLimit
        expr: mcring_buffered_bytes / mcring_buffered_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of limits.memory."

      - alert: McringClientsClosedForMemory
        expr: increase(mcring_client_errors_total{cause="memory"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} closes clients to stay within limits.memory."

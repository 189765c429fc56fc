# For `promtool test rules`. Each series has a sample a minute. Instance a is in trouble; b comes
# close, or recovers in time, and must stay quiet.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'mcring_placement_fingerprint{job="a", instance="1"}', values: 9007199254740991x20}
      - {series: 'mcring_placement_fingerprint{job="a", instance="2"}', values: 9007199254740989x20}
      - {series: 'mcring_placement_fingerprint{job="b", instance="3"}', values: 5x20}
      - {series: 'mcring_placement_fingerprint{job="b", instance="4"}', values: 7x10 5x9}
    alert_rule_test:
      - alertname: McringProxiesDisagree
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations: {summary: The proxies of a place keys in 2 different ways.}

  - interval: 1m
    input_series:
      - {series: 'up{job="mcring", instance="a"}', values: 1 0x9}
      - {series: 'up{job="mcring", instance="b"}', values: 1 1 0 0 1x6}
      - {series: 'up{job="node", instance="b"}', values: 0x10}
      - {series: 'mcring_healthy{instance="a"}', values: 1 0x9}
      - {series: 'mcring_healthy{instance="b"}', values: 1 1 1 0 1x6}
      - {series: 'mcring_last_reload_successful{instance="a"}', values: 1 0x9}
      - {series: 'mcring_last_reload_successful{instance="b"}', values: 1 0 0 0 1x6}
      - {series: 'mcring_server_state{instance="a", pool="p", server="s", state="up"}', values: 1 0x9}
      - {series: 'mcring_server_state{instance="b", pool="p", server="s", state="up"}', values: 1 1 0 0 1x6}
      - {series: 'mcring_server_state{instance="b", pool="p", server="s", state="out"}', values: 0 0 1 1 0x6}
      - {series: 'mcring_server_state{instance="a", pool="p", server="s", state="leaving"}', values: 0x10}
      - {series: 'mcring_server_state{instance="b", pool="p", server="t", state="up"}', values: 0x10}
      - {series: 'mcring_server_state{instance="b", pool="p", server="t", state="leaving"}', values: 1x10}
    alert_rule_test:
      - alertname: McringDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: mcring, instance: a}
            exp_annotations: {summary: a does not answer scrapes.}
      - alertname: McringWorkerStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: A worker thread of a is stuck.}
      - alertname: McringServerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: p, server: s, state: up}
            exp_annotations: {summary: a cannot use s of pool p.}
      - {alertname: McringReloadFailed, eval_time: 3m, exp_alerts: []}
      - alertname: McringReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a could not apply its file, and may not survive a restart."}

  - interval: 1m
    input_series:
      - {series: 'mcring_last_upgrade_successful{instance="a"}', values: 0x10}
      - {series: 'mcring_last_upgrade_successful{instance="b"}', values: 1x10}
      - {series: 'mcring_state_write_successful{instance="a"}', values: 1 0 1x8}
      - {series: 'mcring_state_write_successful{instance="b"}', values: 1 0x9}
    alert_rule_test:
      - alertname: McringUpgradeFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has refused its new program, and may not survive a restart."}
      - alertname: McringStateUnwritten
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "b cannot write its state, so a restart may serve stale values."}

  # Instance c's server is still out.
  - interval: 1m
    input_series:
      - {series: 'mcring_server_outages_total{instance="a", server="s"}', values: 0 1 2 3 4x26}
      - {series: 'mcring_server_outages_total{instance="b", server="s"}', values: 9 10 11x28}
      - {series: 'mcring_server_purge_pending{instance="a", server="s"}', values: 1x30}
      - {series: 'mcring_server_purge_pending{instance="b", server="s"}', values: 1x10 0x19}
      - {series: 'mcring_server_purge_pending{instance="c", server="s"}', values: 1x30}
      - {series: 'mcring_server_state{instance="a", server="s", state="up"}', values: 1x30}
      - {series: 'mcring_server_state{instance="b", server="s", state="up"}', values: 1x30}
      - {series: 'mcring_server_state{instance="c", server="s", state="up"}', values: 0x30}
      - {series: 'mcring_journal_bytes{instance="a"}', values: 850x30}
      - {series: 'mcring_journal_bytes{instance="b"}', values: 800x30}
      - {series: 'mcring_journal_limit_bytes{instance="a"}', values: 1000x30}
      - {series: 'mcring_journal_limit_bytes{instance="b"}', values: 1000x30}
    alert_rule_test:
      - alertname: McringServerFlapping
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, server: s}
            exp_annotations: {summary: a keeps losing s.}
      - {alertname: McringServerFlapping, eval_time: 20m, exp_alerts: []}
      - {alertname: McringPurgeStuck, eval_time: 10m, exp_alerts: []}
      - alertname: McringPurgeStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, server: s}
            exp_annotations: {summary: a has not purged s of its stale keys.}
      - alertname: McringJournalNearLimit
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a is at 85% of limits.journal.}

  # Instance c is idle.
  - interval: 1m
    input_series:
      - {series: 'mcring_requests_total{instance="a", pool="p", command="get", outcome="hit"}', values: 0+900x15}
      - {series: 'mcring_requests_total{instance="a", pool="p", command="set", outcome="failed"}', values: 0+100x15}
      - {series: 'mcring_requests_total{instance="b", pool="p", command="get", outcome="miss"}', values: 0+960x15}
      - {series: 'mcring_requests_total{instance="b", pool="p", command="get", outcome="failed"}', values: 0+40x15}
      - {series: 'mcring_requests_total{instance="b", command="flush_all", outcome="failed"}', values: 0+1x15}
      - {series: 'mcring_requests_total{instance="c", pool="p", command="get", outcome="failed"}', values: 7x15}
      - {series: 'mcring_server_request_duration_seconds_bucket{instance="a", server="s", le="0.032768"}', values: 0+970x15}
      - {series: 'mcring_server_request_duration_seconds_bucket{instance="a", server="s", le="0.065536"}', values: 0+1000x15}
      - {series: 'mcring_server_request_duration_seconds_bucket{instance="a", server="s", le="+Inf"}', values: 0+1000x15}
      - {series: 'mcring_server_request_duration_seconds_bucket{instance="b", server="s", le="0.032768"}', values: 0+995x15}
      - {series: 'mcring_server_request_duration_seconds_bucket{instance="b", server="s", le="0.065536"}', values: 0+1000x15}
      - {series: 'mcring_server_request_duration_seconds_bucket{instance="b", server="s", le="+Inf"}', values: 0+1000x15}
      - {series: 'mcring_server_request_duration_seconds_bucket{instance="c", server="s", le="0.065536"}', values: 0x15}
      - {series: 'mcring_server_request_duration_seconds_bucket{instance="c", server="s", le="+Inf"}', values: 7x15}
    alert_rule_test:
      - {alertname: McringRequestsFailing, eval_time: 4m, exp_alerts: []}
      - alertname: McringRequestsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, pool: p}
            exp_annotations: {summary: 10% of the requests for pool p get no reply at a.}
      - {alertname: McringServerSlow, eval_time: 9m, exp_alerts: []}
      - alertname: McringServerSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, server: s}
            exp_annotations: {summary: s is slow to answer a.}

  # Instance b's counters start again from 0, as after a restart.
  - interval: 1m
    input_series:
      - {series: 'mcring_clients{instance="a"}', values: 95x15}
      - {series: 'mcring_clients{instance="b"}', values: 90x15}
      - {series: 'mcring_clients_limit{instance="a"}', values: 100x15}
      - {series: 'mcring_clients_limit{instance="b"}', values: 100x15}
      - {series: 'mcring_buffered_bytes{instance="a"}', values: 850x15}
      - {series: 'mcring_buffered_bytes{instance="b"}', values: 800x15}
      - {series: 'mcring_buffered_limit_bytes{instance="a"}', values: 1000x15}
      - {series: 'mcring_buffered_limit_bytes{instance="b"}', values: 1000x15}
      - {series: 'mcring_clients_rejected_total{instance="a"}', values: 0 0 1x13}
      - {series: 'mcring_clients_rejected_total{instance="b"}', values: 9 9 0x13}
      - {series: 'mcring_client_errors_total{instance="a", cause="memory"}', values: 0 0 1x13}
      - {series: 'mcring_client_errors_total{instance="b", cause="memory"}', values: 9 9 0x13}
      - {series: 'mcring_client_errors_total{instance="b", cause="malformed"}', values: 0+9x15}
    alert_rule_test:
      - alertname: McringClientsNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a is at 95% of limits.clients.}
      - alertname: McringMemoryNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a is at 85% of limits.memory.}
      - alertname: McringClientsRejected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a refuses new clients.}
      - {alertname: McringClientsRejected, eval_time: 9m, exp_alerts: []}
      - alertname: McringClientsClosedForMemory
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: memory}
            exp_annotations: {summary: a closes clients to stay within limits.memory.}
      - {alertname: McringClientsClosedForMemory, eval_time: 9m, exp_alerts: []}

  # Instance a stays stuck as its phase changes. b is slow, and c has not begun to sweep.
  - interval: 1m
    input_series:
      - {series: 'mcring_handover_phase{instance="a", pool="p", phase="sweeping"}', values: 1x8 0x21}
      - {series: 'mcring_handover_phase{instance="a", pool="p", phase="deleting"}', values: 0x8 1x15 0x5}
      - {series: 'mcring_sweep_done_keys{instance="a", server="s"}', values: 7x24}
      - {series: 'mcring_handover_phase{instance="b", pool="p", phase="sweeping"}', values: 1x30}
      - {series: 'mcring_sweep_done_keys{instance="b", server="s"}', values: 0+60x30}
      - {series: 'mcring_sweep_done_keys{instance="b", server="t"}', values: 0x30}
      - {series: 'mcring_handover_phase{instance="c", pool="p", phase="moving"}', values: 1x30}
      - {series: 'mcring_handover_phase{instance="c", pool="p", phase="sweeping"}', values: 0x30}
      - {series: 'mcring_sweep_done_keys{instance="c", server="s"}', values: 0x30}
    alert_rule_test:
      - {alertname: McringSweepStuck, eval_time: 14m, exp_alerts: []}
      - alertname: McringSweepStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: p}
            exp_annotations: {summary: a is getting nowhere with the sweep of pool p.}
      - {alertname: McringSweepStuck, eval_time: 27m, exp_alerts: []}

  # A handover ends in the third minute.
  - interval: 1m
    input_series:
      - {series: 'mcring_handover_given_up_keys_total{instance="a", cause="time"}', values: 0x2 900x20}
      - {series: 'mcring_handover_given_up_keys_total{instance="a", cause="room"}', values: 7x23}
      - {series: 'mcring_handover_given_up_servers_total{instance="a"}', values: 0x2 1x20}
    alert_rule_test:
      - {alertname: McringHandoverGaveUpKeys, eval_time: 2m, exp_alerts: []}
      - alertname: McringHandoverGaveUpKeys
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: time}
            exp_annotations: {summary: "a gave up keys in a handover, for lack of time."}
      - {alertname: McringHandoverGaveUpKeys, eval_time: 20m, exp_alerts: []}
      - alertname: McringHandoverGaveUpServer
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a gave up the keys of a server that it could not sweep.}
      - {alertname: McringHandoverGaveUpServer, eval_time: 20m, exp_alerts: []}

  # Zones. Instance b's refill ends in time, and c's pool has only one zone.
  - interval: 1m
    input_series:
      - {series: 'mcring_zone_own{instance="a", pool="p", zone="x"}', values: 1x20}
      - {series: 'mcring_zone_own{instance="a", pool="p", zone="y"}', values: 0x20}
      - {series: 'mcring_zone_own{instance="b", pool="p", zone="x"}', values: 0x20}
      - {series: 'mcring_zone_own{instance="b", pool="p", zone="y"}', values: 0x20}
      - {series: 'mcring_zone_own{instance="c", pool="p", zone="x"}', values: 1x20}
      - {series: 'mcring_single_copy_ratio{instance="a", pool="p"}', values: 0.5x20}
      - {series: 'mcring_single_copy_ratio{instance="b", pool="p"}', values: 0.5x12 0x7}
      - {series: 'mcring_single_copy_ratio{instance="c", pool="p"}', values: 1x20}
      - {series: 'mcring_no_copy_ratio{instance="a", pool="p"}', values: 0.25x20}
      - {series: 'mcring_no_copy_ratio{instance="b", pool="p"}', values: 0 0 1 1 0x16}
      - {series: 'mcring_server_state{instance="a", pool="p", zone="x", server="s", state="up"}', values: 0x20}
    alert_rule_test:
      - {alertname: McringSingleCopy, eval_time: 12m, exp_alerts: []}
      - alertname: McringSingleCopy
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: p}
            exp_annotations: {summary: 50% of the keys of pool p have only one copy that a can read.}
      - alertname: McringNoCompleteCopy
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, pool: p}
            exp_annotations: {summary: 25% of the keys of pool p have no complete copy that a can read.}
      - alertname: McringServerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: p, zone: x, server: s, state: up}
            exp_annotations: {summary: "a cannot use s of pool p, zone x."}

  # Instance b's refill is slow, and its gap is soon mended. c's server is out.
  - interval: 1m
    input_series:
      - {series: 'mcring_server_readable{instance="a", server="s"}', values: 0x20}
      - {series: 'mcring_server_readable{instance="b", server="s"}', values: 0x20}
      - {series: 'mcring_server_readable{instance="c", server="s"}', values: 0x20}
      - {series: 'mcring_server_refill_ratio{instance="a", server="s"}', values: 0x20}
      - {series: 'mcring_server_refill_ratio{instance="b", server="s"}', values: 0+0.01x20}
      - {series: 'mcring_server_refill_ratio{instance="c", server="s"}', values: 0x20}
      - {series: 'mcring_server_state{instance="a", server="s", state="up"}', values: 1x20}
      - {series: 'mcring_server_state{instance="b", server="s", state="up"}', values: 1x20}
      - {series: 'mcring_server_state{instance="c", server="s", state="up"}', values: 0x20}
      - {series: 'mcring_server_refill_gap{instance="a", pool="p", server="t"}', values: 1x20}
      - {series: 'mcring_server_refill_gap{instance="b", pool="p", server="t"}', values: 0x3 1x3 0x12}
      - {series: 'mcring_refill_keys_without_room_total{instance="a"}', values: 0x2 9x20}
      - {series: 'mcring_refill_keys_without_room_total{instance="b"}', values: 9x23}
      - {series: 'mcring_zone_refusals_total{instance="a", pool="p"}', values: 0x2 1x20}
      - {series: 'mcring_zone_refusals_total{instance="b", pool="p"}', values: 9 9 0x21}
    alert_rule_test:
      - {alertname: McringRefillStuck, eval_time: 14m, exp_alerts: []}
      - alertname: McringRefillStuck
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, server: s}
            exp_annotations: {summary: "s answers a, but is not catching up."}
      - alertname: McringRefillGap
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: p, server: t}
            exp_annotations: {summary: t of pool p lacks keys that its refill could not list.}
      - alertname: McringRefillLacksRoom
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a left keys out of a refill, for lack of room."}
      - alertname: McringZoneRefusesValues
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: p}
            exp_annotations: {summary: A zone of pool p refuses values from a that another takes.}
      - {alertname: McringZoneRefusesValues, eval_time: 20m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'mcring_cluster_serving{instance="a"}', values: 1 0x19}
      - {series: 'mcring_cluster_serving{instance="b"}', values: 1 1 1 0 1x16}
      - {series: 'mcring_cluster_lapses_total{instance="a"}', values: 0 1x19}
      - {series: 'mcring_cluster_lapses_total{instance="b"}', values: 4x20}
      - {series: 'mcring_cluster_leases_lost_total{instance="a"}', values: 0+1x20}
      - {series: 'mcring_cluster_leases_lost_total{instance="b"}', values: 0 1 2 3x17}
      - {series: 'mcring_cluster_etcd_away_seconds{instance="a"}', values: 0+60x20}
      - {series: 'mcring_cluster_etcd_away_seconds{instance="b"}', values: 0 0 0 50 0x16}
      - {series: 'mcring_cluster_has_coordinator{instance="a"}', values: 1 0x19}
      - {series: 'mcring_cluster_has_coordinator{instance="b"}', values: 1 0x19}
      - {series: 'mcring_cluster_has_lease{instance="a"}', values: 1x20}
      - {series: 'mcring_cluster_has_lease{instance="b"}', values: 1 0x19}
      - {series: 'mcring_cluster_change_seconds{instance="a"}', values: 0+60x20}
      - {series: 'mcring_cluster_change_seconds{instance="b"}', values: 9x20}
      - {series: 'mcring_cluster_lease_seconds{instance="a"}', values: 5x20}
      - {series: 'mcring_cluster_lease_seconds{instance="b"}', values: 5x20}
      - {series: 'mcring_cluster_file_differs{instance="a"}', values: 1x20}
      - {series: 'mcring_cluster_file_differs{instance="b"}', values: 0x5 1x14}
    alert_rule_test:
      - alertname: McringClusterNotServing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a is not in step with its cluster, so reads miss and writes fail."}
      - alertname: McringClusterLapsed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a stopped serving for a while, out of step with its cluster."}
      - alertname: McringClusterLeaseLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a keeps losing its lease."}
      - alertname: McringClusterEtcdAway
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a is out of touch with etcd, so it can take part in no failover."}
      - alertname: McringClusterNoCoordinator
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a reaches etcd, but its cluster has no coordinator."}
      - alertname: McringClusterChangeStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a is waiting for a change that its cluster cannot agree on."}
      - alertname: McringClusterFileDiffers
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The file or DNS of a gives other servers or routes than its cluster has."}

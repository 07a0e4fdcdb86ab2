# promtool test rules deploy/alerts_test.yaml
#
# A query of ALERTS lists all that fires, so each case also shows that the other rules stay silent.
# Replica a leads and b stands by, unless a case says otherwise.
rule_files:
  - helm/omni-kubespan/monitoring/alerts.yaml

tests:
  - name: a healthy pair behind a proxy that cuts the watches
    interval: 1m
    input_series:
      - &up {series: 'omni_kubespan_build_info{job="k", namespace="n", instance="a", version="v1"}', values: 1x60}
      - {series: 'omni_kubespan_build_info{job="k", namespace="n", instance="b", version="v1"}', values: 1x60}
      - {series: 'omni_kubespan_leader{job="k", namespace="n", instance="a"}', values: 1x60}
      - {series: 'omni_kubespan_leader{job="k", namespace="n", instance="b"}', values: 0x60}
      - {series: 'omni_kubespan_ready{job="k", namespace="n", instance="a"}', values: 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0}
      - {series: 'omni_kubespan_ready{job="k", namespace="n", instance="b"}', values: 1x60}
      - {series: 'omni_kubespan_key_expiry_timestamp_seconds{job="k", namespace="n", instance="a", key="provider"}', values: 1300000x60}
      - {series: 'omni_kubespan_watch_healthy{job="k", namespace="n", instance="a", source="omni"}', values: 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0}
      - {series: 'omni_kubespan_watch_restarts_total{job="k", namespace="n", instance="a", source="omni"}', values: 0+1x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced"}', values: 3x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="KubeSpanNotEnabled"}', values: 1x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Pending", reason="WaitingForMachine"}', values: 1x60}
      - {series: 'omni_kubespan_pool_ports{job="k", namespace="n", instance="a", pool="public"}', values: 10x60}
      - {series: 'omni_kubespan_pool_claims{job="k", namespace="n", instance="a", pool="public"}', values: 8x60}
      - {series: 'omni_kubespan_pool_claims{job="k", namespace="n", instance="a", pool="no-range"}', values: 50x60}
      - {series: 'omni_kubespan_reconcile_errors_total{job="k", namespace="n", instance="a", controller="c"}', values: 7x60}
      - {series: 'omni_kubespan_orphaned_services{job="k", namespace="n", instance="a"}', values: 0x60}
    promql_expr_test:
      - {expr: &ever 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 20m, exp_samples: []}

  - name: troubles that pass
    interval: 1m
    input_series:
      - {series: 'omni_kubespan_build_info{job="k", namespace="n", instance="a", version="v1"}', values: 1x30 stale _x2 1x30}
      - {series: 'omni_kubespan_leader{job="k", namespace="n", instance="a"}', values: 1x10 0x50}
      - {series: 'omni_kubespan_leader{job="k", namespace="n", instance="b"}', values: 0x12 1x50}
      - {series: 'omni_kubespan_leader{job="k", namespace="n", instance="c"}', values: 0x20 1 1 0x40}
      - {series: 'omni_kubespan_ready{job="k", namespace="n", instance="c"}', values: 0x7 stale}
      # a lost its watch and then the Lease.
      - {series: 'omni_kubespan_watch_healthy{job="k", namespace="n", instance="a", source="kubernetes"}', values: 1x4 0x5 stale}
      - {series: 'omni_kubespan_watch_healthy{job="k", namespace="n", instance="b", source="kubernetes"}', values: _x13 0 1x50}
      - {series: 'omni_kubespan_key_expiry_timestamp_seconds{job="k", namespace="n", instance="a", key="provider"}', values: 90000x5 9000000x55}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Pending", reason="WaitingForAddress"}', values: 1x9 stale}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="NoBackend"}', values: 1x9 stale}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Releasing"}', values: 1x9 stale}
      - {series: 'omni_kubespan_pool_ports{job="k", namespace="n", instance="b", pool="public"}', values: _x13 10x47}
      - {series: 'omni_kubespan_pool_claims{job="k", namespace="n", instance="b", pool="public"}', values: _x13 10x9 8x37}
      - {series: 'omni_kubespan_reconcile_errors_total{job="k", namespace="n", instance="b", controller="c"}', values: _x13 0+5x5 25x40}
      - {series: 'omni_kubespan_orphaned_services{job="k", namespace="n", instance="b"}', values: _x13 2x5 0x40}
    promql_expr_test:
      - {expr: *ever, eval_time: 55m, exp_samples: []}

  - name: never scraped
    interval: 1m
    promql_expr_test:
      - expr: &firing sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanDown"}', value: 1}

  - name: one of two installations goes down
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_build_info{job="k", namespace="other", instance="c", version="v1"}', values: 1x5 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanDown", job="k", namespace="other"}', value: 1}

  - name: an installation that has been down for over a day, beside one that has a replica left
    interval: 1m
    input_series:
      - *up
      - {series: 'up{job="omni-kubespan", namespace="n", instance="a"}', values: 1x60}
      - {series: 'up{job="omni-kubespan", namespace="n", instance="b"}', values: 0x60}
      - &down {series: 'up{job="r-omni-kubespan", namespace="other", instance="c"}', values: 0x60}
      - {series: 'up{job="not-ours", namespace="other", instance="d"}', values: 0x60}
    promql_expr_test:
      - &stillDown
        expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanDown", job="r-omni-kubespan", namespace="other"}', value: 1}

  - name: the only installation has been down for over a day
    interval: 1m
    input_series: [*down]
    promql_expr_test: [*stillDown]

  - name: Omni refuses the leader's key, whose watches live on
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_watch_healthy{job="k", namespace="n", instance="a", source="omni"}', values: 1x60}
      - {series: 'omni_kubespan_ready{job="k", namespace="n", instance="a"}', values: 1x4 0x20 1x30}
      - {series: 'omni_kubespan_ready{job="k", namespace="n", instance="b"}', values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanNotReady", job="k", namespace="n", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: only standbys in one installation, and two leaders in another
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_leader{job="k", namespace="n", instance="a"}', values: 0x60}
      - {series: 'omni_kubespan_leader{job="k", namespace="n", instance="b"}', values: 0x60}
      - {series: 'omni_kubespan_leader{job="k", namespace="other", instance="c"}', values: 1x60}
      - {series: 'omni_kubespan_leader{job="k", namespace="other", instance="d"}', values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanNoLeader", job="k", namespace="n"}', value: 1}
          - {labels: '{alertname="OmniKubeSpanSeveralLeaders", job="k", namespace="other"}', value: 1}

  - name: a watch that is up only for moments
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_watch_healthy{job="k", namespace="n", instance="a", source="omni"}', values: 0 0 0 1 0 0 0 1 0 0 0 1 0}
      - {series: 'omni_kubespan_watch_healthy{job="k", namespace="n", instance="a", source="kubernetes"}', values: 1x60}
    alert_rule_test:
      - alertname: OmniKubeSpanWatchDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: k, namespace: "n", source: omni, severity: critical}
            exp_annotations:
              summary: omni-kubespan cannot watch omni.
              description: Endpoints stand, but changes are not followed. The leader's log and `omni-kubespan check` say why.
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanWatchDown", job="k", namespace="n", source="omni"}', value: 1}

  - name: a key expires after 20 minutes, and is replaced after 30
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_key_expiry_timestamp_seconds{job="k", namespace="n", instance="a", key="provider"}', values: 1200x30 9000000x30}
      - {series: 'omni_kubespan_key_expiry_timestamp_seconds{job="k", namespace="n", instance="b", key="provider"}', values: 1200x30 9000000x30}
      - {series: 'omni_kubespan_key_expiry_timestamp_seconds{job="k", namespace="n", instance="a", key="operator"}', values: 9000000x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanKeyExpiresSoon", job="k", namespace="n", key="provider"}', value: 1}
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanKeyExpired", job="k", namespace="n", key="provider"}', value: 1}
      - {expr: *firing, eval_time: 32m, exp_samples: []}

  - name: lasting troubles, through a restart of the watches and a change of leader
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Pending", reason="PoolFull"}', values: &before 9x4 stale 9x4 stale}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="b", phase="Pending", reason="PoolFull"}', values: &after _x12 9x8 stale}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="AddressMismatch"}', values: *before}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="b", phase="Announced", reason="AddressMismatch"}', values: *after}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Releasing", reason="ServiceTerminating"}', values: *before}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="b", phase="Releasing", reason="ServiceTerminating"}', values: *after}
      - {series: 'omni_kubespan_orphaned_services{job="k", namespace="n", instance="a"}', values: *before}
      - {series: 'omni_kubespan_orphaned_services{job="k", namespace="n", instance="b"}', values: *after}
      - {series: 'omni_kubespan_pool_claims{job="k", namespace="n", instance="a", pool="public"}', values: *before}
      - {series: 'omni_kubespan_pool_claims{job="k", namespace="n", instance="b", pool="public"}', values: *after}
      - {series: 'omni_kubespan_pool_ports{job="k", namespace="n", instance="a", pool="public"}', values: 10x4 stale 10x4 stale}
      - {series: 'omni_kubespan_pool_ports{job="k", namespace="n", instance="b", pool="public"}', values: _x12 10x8 stale}
      - {series: 'omni_kubespan_reconcile_errors_total{job="k", namespace="n", instance="a", controller="c"}', values: 0+1x10 stale}
      - {series: 'omni_kubespan_reconcile_errors_total{job="k", namespace="n", instance="b", controller="c"}', values: _x12 0+1x8 8x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanMachinesPending", job="k", namespace="n", reason="PoolFull"}', value: 1}
          - {labels: '{alertname="OmniKubeSpanEndpointsBroken", job="k", namespace="n", reason="AddressMismatch"}', value: 1}
          - {labels: '{alertname="OmniKubeSpanReleaseStuck", job="k", namespace="n"}', value: 1}
          - {labels: '{alertname="OmniKubeSpanOrphanedServices", job="k", namespace="n"}', value: 1}
          - {labels: '{alertname="OmniKubeSpanPoolNearlyFull", job="k", namespace="n", pool="public"}', value: 1}
          - {labels: '{alertname="OmniKubeSpanReconcileErrors", job="k", namespace="n", controller="c"}', value: 1}
      - {expr: *firing, eval_time: 27m, exp_samples: []}

  - name: a bad config for 20 minutes on one replica, and one that is corrected at once in another installation
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_config_last_reload_successful{job="k", namespace="n", instance="a"}', values: 1x60}
      - {series: 'omni_kubespan_config_last_reload_successful{job="k", namespace="n", instance="b"}', values: 1x4 0x20 1x30}
      - {series: 'omni_kubespan_config_last_reload_successful{job="k", namespace="other", instance="c"}', values: 1x7 0x3 1x50}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanConfigNotReloaded", job="k", namespace="n"}', value: 1}
      - {expr: *firing, eval_time: 27m, exp_samples: []}

  - name: an hour of healthy moves and releases, with a load balancer that is slow to give addresses
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_moves{job="k", namespace="n", instance="a", reason="MovePending"}', values: 9x60}
      - {series: 'omni_kubespan_moves{job="k", namespace="n", instance="a", reason="Moving"}', values: 2x60}
      - {series: 'omni_kubespan_moves{job="k", namespace="n", instance="a", reason="MoveBlocked"}', values: 0x20 1x3 0x40}
      - {series: 'omni_kubespan_moves{job="k", namespace="n", instance="a", reason="MoveStalled"}', values: 0x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="MovePending"}', values: 9x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="Moving"}', values: 1x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="WaitingForAddress"}', values: 1x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Releasing", reason="Moving"}', values: 1x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Released", reason="Moving"}', values: 1x60}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Released"}', values: 3x60}
    promql_expr_test:
      - {expr: *ever, eval_time: 55m, exp_samples: []}

  - name: moves that are stuck through a change of leader, beside more machines without a backend than are moving
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_moves{job="k", namespace="n", instance="a", reason="MoveStalled"}', values: *before}
      - {series: 'omni_kubespan_moves{job="k", namespace="n", instance="b", reason="MoveStalled"}', values: *after}
      - {series: 'omni_kubespan_moves{job="k", namespace="n", instance="a", reason="MoveBlocked"}', values: 1x20 0x40}
      - {series: 'omni_kubespan_moves{job="k", namespace="n", instance="a", reason="Moving"}', values: 1x20 0x40}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="MoveStalled"}', values: 1x20 stale}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="MoveBlocked"}', values: 1x20 stale}
      - {series: 'omni_kubespan_machines{job="k", namespace="n", instance="a", phase="Announced", reason="NoBackend"}', values: 2x20 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="OmniKubeSpanMoveStuck", job="k", namespace="n", reason="MoveStalled"}', value: 1}
          - {labels: '{alertname="OmniKubeSpanMoveStuck", job="k", namespace="n", reason="MoveBlocked"}', value: 1}
          - {labels: '{alertname="OmniKubeSpanEndpointsBroken", job="k", namespace="n", reason="NoBackend"}', value: 1}
      - {expr: *firing, eval_time: 27m, exp_samples: []}

  - name: clusters that page nobody, each named for its case
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="no-worker-yet", reach="unknown"}', values: 3x60}
      - {series: 'omni_kubespan_tunnels{job="k", namespace="n", instance="a", cluster="no-worker-yet", reason="NoPeers"}', values: 1x60}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="one-dead-worker", reach="ok"}', values: 3x60}
      - {series: 'omni_kubespan_tunnels{job="k", namespace="n", instance="a", cluster="one-dead-worker", reason="PeerDown"}', values: 3x60}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="moving", reach="ok"}', values: 2x60}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="moving", reach="broken"}', values: 1x60}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="moving-alone", reach="ok"}', values: 1x9 stale _x5 1x45}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="moving-alone", reach="broken"}', values: _x10 1x5 stale}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="silent", reach="unknown"}', values: 3x60}
      - {series: 'omni_kubespan_tunnels{job="k", namespace="n", instance="a", cluster="silent", reason="MachineUnreachable"}', values: 3x60}
      - {series: 'omni_kubespan_tunnels{job="k", namespace="n", instance="a", cluster="rolling-out", reason="UpdatePending"}', values: 2x20 stale}
      - {series: 'omni_kubespan_tunnels{job="k", namespace="n", instance="a", cluster="", reason="NotInCluster"}', values: 1x60}
    promql_expr_test:
      - {expr: *ever, eval_time: 55m, exp_samples: []}

  - name: a cluster that is cut off and a patch that stays unapplied, beside a healthy cluster and through a change of leader
    interval: 1m
    input_series:
      - *up
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="healthy", reach="ok"}', values: 3x60}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="cut-off", reach="broken"}', values: 2x20 stale}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="a", cluster="cut-off", reach="unknown"}', values: 1x20 stale}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="b", cluster="cut-off", reach="unknown"}', values: _x21 3x3 stale}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="b", cluster="cut-off", reach="broken"}', values: _x25 3x14 stale}
      - {series: 'omni_kubespan_control_planes{job="k", namespace="n", instance="b", cluster="cut-off", reach="ok"}', values: _x40 3x20}
      - {series: 'omni_kubespan_tunnels{job="k", namespace="n", instance="a", cluster="locked", reason="MachineLocked"}', values: 1x20 stale}
      - {series: 'omni_kubespan_tunnels{job="k", namespace="n", instance="b", cluster="locked", reason="MachineLocked"}', values: _x25 1x35}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 24m
        exp_samples:
          - &cutOff {labels: '{alertname="OmniKubeSpanControlPlanesUnreachable", job="k", namespace="n", cluster="cut-off"}', value: 1}
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - *cutOff
          - &locked {labels: '{alertname="OmniKubeSpanPatchNotApplied", job="k", namespace="n", cluster="locked", reason="MachineLocked"}', value: 1}
      - {expr: *firing, eval_time: 40m, exp_samples: [*locked]}

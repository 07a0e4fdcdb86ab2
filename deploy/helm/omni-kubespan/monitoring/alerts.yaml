# Prometheus alert rules. One installation is the targets that have the same job and namespace.
#
# Only the leader exports the figures of machines and pools, and leaves them out for a moment whenever its watches on Omni
# restart. So the rules take the largest value among the replicas, and look back three minutes.
groups:
  - name: omni-kubespan
    rules:
      - alert: OmniKubeSpanDown
        # Once an installation has been gone for a day, only the name of its job says that a target is ours.
        expr: |
          (
            count by (job, namespace) (last_over_time(omni_kubespan_build_info[1d]))
            unless count by (job, namespace) (omni_kubespan_build_info)
          )
          or max by (job, namespace) (up{job=~".*omni-kubespan.*"}) == 0
          or on () absent_over_time(omni_kubespan_build_info[1d])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of omni-kubespan can be scraped.
          description: Endpoints stand, but new machines get none. See the pods and their logs.

      - alert: OmniKubeSpanNoLeader
        expr: max by (job, namespace) (omni_kubespan_leader) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of omni-kubespan holds the Lease.
          description: Endpoints stand, but new machines get none. Check Omni, the key and the RBAC rules with `omni-kubespan check`.

      - alert: OmniKubeSpanSeveralLeaders
        expr: sum by (job, namespace) (omni_kubespan_leader) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Several replicas of omni-kubespan run the controllers.
          description: Give each replica --leader-elect and the same --namespace, and each provider a job of its own.

      - alert: OmniKubeSpanNotReady
        # The second term drops a replica that is gone.
        expr: min by (job, namespace, instance) (avg_over_time(omni_kubespan_ready[5m]) and omni_kubespan_ready) < 0.5
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The replica {{ $labels.instance }} of omni-kubespan is not ready.
          description: Its /readyz and its log say why. If no other alert fires, Omni probably refuses the provider key.

      - alert: OmniKubeSpanWatchDown
        # The second term drops a replica that no longer leads.
        expr: |
          min by (job, namespace, source) (
            avg_over_time(omni_kubespan_watch_healthy[5m]) and omni_kubespan_watch_healthy
          ) < 0.5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: omni-kubespan cannot watch {{ $labels.source }}.
          description: Endpoints stand, but changes are not followed. The leader's log and `omni-kubespan check` say why.

      - alert: OmniKubeSpanKeyExpiresSoon
        expr: min by (job, namespace, key) (omni_kubespan_key_expiry_timestamp_seconds) - time() > 0 < 14 * 86400
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.key }} key of omni-kubespan expires within 14 days.
          description: Renew it with `omnictl serviceaccount renew`, and replace it in the Secret. No restart is needed.

      - alert: OmniKubeSpanKeyExpired
        expr: min by (job, namespace, key) (omni_kubespan_key_expiry_timestamp_seconds) - time() <= 0
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.key }} key of omni-kubespan has expired.
          description: Renew it with `omnictl serviceaccount renew`, and replace it in the Secret. No restart is needed.

      - alert: OmniKubeSpanConfigNotReloaded
        expr: min by (job, namespace) (omni_kubespan_config_last_reload_successful) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: omni-kubespan cannot use its config file.
          description: The config before it stays in use, but no replica can restart. The log has the line, the cause and the cure.

      - alert: OmniKubeSpanMoveStuck
        expr: max by (job, namespace, reason) (max_over_time(omni_kubespan_moves{reason=~"MoveBlocked|MoveStalled"}[3m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Machines do not follow their rule because of {{ $labels.reason }}.
          description: Run `omni-kubespan status` for the machines, the cause and the cure. Undoing the edit calls the move off.

      - alert: OmniKubeSpanMachinesPending
        expr: |
          max by (job, namespace, reason) (
            max_over_time(omni_kubespan_machines{phase="Pending", reason!~"WaitingForMachine|MovePending|MoveBlocked|Moving|MoveStalled"}[3m])
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Machines get no KubeSpan endpoint because of {{ $labels.reason }}.
          description: Run `omni-kubespan status` for the machines, the cause and the cure.

      - alert: OmniKubeSpanEndpointsBroken
        # The reasons left out are advice on the configuration, or a move's. Each machine that moves also waits for its new Service.
        expr: |
          max by (job, namespace, reason) (
            max_over_time(omni_kubespan_machines{
              phase="Announced", reason!="",
              reason!~"NoLongerSelected|PoolChanged|KubeSpanNotEnabled|KubeSpanKept|KubeSpanDisabledByUser|SettingNotApplied",
              reason!~"MovePending|MoveBlocked|Moving|MoveStalled"
            }[3m])
          ) > 0
          unless (
            max by (job, namespace, reason) (max_over_time(omni_kubespan_machines{phase="Announced", reason=~"WaitingForAddress|NoBackend"}[3m]))
            <= on (job, namespace) group_left () max by (job, namespace) (max_over_time(omni_kubespan_moves{reason="Moving"}[3m]))
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Announced KubeSpan endpoints may not work because of {{ $labels.reason }}.
          description: Run `omni-kubespan status` for the machines, the cause and the cure.

      - alert: OmniKubeSpanControlPlanesUnreachable
        # A new leader takes five minutes to be sure again. One tunnel from outside ends the alert at once.
        expr: |
          max by (job, namespace, cluster) (max_over_time(omni_kubespan_control_planes{reach="broken"}[6m])) > 0
          unless max by (job, namespace, cluster) (omni_kubespan_control_planes{reach="ok"}) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No worker of the cluster {{ $labels.cluster }} has a tunnel to a control plane.
          description: Run `omni-kubespan status` for the cause and the cure, and `omni-kubespan check` for the host's network policies.

      - alert: OmniKubeSpanPatchNotApplied
        # Omni updates a set's machines in turn, so a rollout gets half an hour.
        expr: |
          max by (job, namespace, cluster, reason) (
            max_over_time(omni_kubespan_tunnels{reason=~"ConfigPatchMissing|ConfigRejected|KubeSpanOff|MachineLocked|UpdatePending"}[6m])
          ) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Machines of the cluster {{ $labels.cluster }} do not run with their KubeSpan patch because of {{ $labels.reason }}.
          description: Run `omni-kubespan status` for the machines, the cause and the cure.

      - alert: OmniKubeSpanReleaseStuck
        expr: max by (job, namespace) (max_over_time(omni_kubespan_machines{phase="Releasing", reason!~"Moving|MoveStalled"}[3m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The ports of deleted machines do not come free.
          description: Run `omni-kubespan status` for the machines, the cause and the cure.

      - alert: OmniKubeSpanPoolNearlyFull
        expr: |
          max by (job, namespace, pool) (
            last_over_time(omni_kubespan_pool_claims[3m]) / last_over_time(omni_kubespan_pool_ports[3m])
          ) >= 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The pool {{ $labels.pool }} has a tenth of its ports left, or less.
          description: Widen its `ports`. A machine that replaces another needs a free port too.

      - alert: OmniKubeSpanReconcileErrors
        expr: sum by (job, namespace, controller) (rate(omni_kubespan_reconcile_errors_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The controller {{ $labels.controller }} keeps failing.
          description: The calls are retried. The leader's log has the errors.

      - alert: OmniKubeSpanOrphanedServices
        expr: max by (job, namespace) (max_over_time(omni_kubespan_orphaned_services[3m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Omni knows nothing of some of the Services of omni-kubespan.
          description: Check the Omni endpoint and the provider key. If both are right, remove them with `omni-kubespan cleanup --orphans`.

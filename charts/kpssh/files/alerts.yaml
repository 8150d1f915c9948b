# The chart replaces SCOPE with the labels of the release's own series, since Karpenter exports some of
# the same names. It repeats KpsshNoLeader for each ROLE and SEGMENT that it deploys. It links each alert to the
# section of docs/reference/troubleshooting.md that has its name.
rules:
  - alert: KpsshPoolExhausted
    expr: max by (namespace, nodepool) (kpssh_pod_wait_seconds{SCOPE}) > 900
    labels: {severity: warning}
    annotations:
      summary: A pod has waited {{ $value | humanizeDuration }} for a host of NodePool {{ $labels.nodepool }}.
      description: "`kpssh status -n {{ $labels.namespace }}` says what each pending pod lacks."

  - alert: KpsshPoolNotReady
    expr: max by (namespace, nodepool) (kpssh_nodepool_ready{SCOPE}) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: No host can join NodePool {{ $labels.nodepool }}, because it or its class has a fault.
      description: "`kpssh doctor -n {{ $labels.namespace }}` gives the fix."

  - alert: KpsshDrainStuck
    expr: max by (namespace, nodepool, host) (kpssh_drain_wait_seconds{SCOPE}) > 3600
    labels: {severity: warning}
    annotations:
      summary: Host {{ $labels.host }} has been draining for {{ $value | humanizeDuration }}.
      description: &why "`kpssh why host/{{ $labels.host }} -n {{ $labels.namespace }}` gives the reason."

  - alert: KpsshHostsUnhealthy
    expr: >-
      max by (namespace, class, host) (kpssh_host_state{SCOPE,state="Unhealthy"})
      unless on (host) kpssh_host_power_state{SCOPE,state=~"Off|Failed"}
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Host {{ $labels.host }} is unhealthy, and out of the pool.
      description: *why

  - alert: KpsshZombieNode
    expr: max by (namespace, host) (kpssh_host_zombie_vcpus{SCOPE}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The Node of host {{ $labels.host }} belongs to no claim, and has not been removed.
      description: *why

  - alert: KpsshZombieLeaveFailing
    expr: max by (namespace, host) (kpssh_host_leave_failures{SCOPE}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Host {{ $labels.host }} cannot be made to leave, and may rejoin by itself.
      description: *why

  - alert: KpsshPowerFailed
    expr: >-
      max by (namespace, host, device) (kpssh_host_power_state{SCOPE,state="Failed"})
      unless on (device) kpssh_power_device_ready{SCOPE} == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Host {{ $labels.host }} could not be switched.
      description: *why

  - alert: KpsshPowerDeviceDown
    expr: max by (namespace, device) (kpssh_power_device_ready{SCOPE}) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Power device {{ $labels.device }} fails, so its hosts can neither wake nor sleep.
      description: "`kpssh doctor -n {{ $labels.namespace }}` gives the reason."

  - alert: KpsshMaintenanceOverdue
    expr: max by (namespace, host) (kpssh_host_maintenance_overdue_seconds{SCOPE}) > 25 * 3600
    labels: {severity: warning}
    annotations:
      summary: Host {{ $labels.host }} missed its maintenance window {{ $value | humanizeDuration }} ago.
      description: *why

  - alert: KpsshPauseForgotten
    expr: max by (namespace) (kpssh_open_pause_seconds{SCOPE}) > 4 * 3600
    labels: {severity: warning}
    annotations:
      summary: kpssh has been paused for {{ $value | humanizeDuration }}, with no end set.
      description: "`kpssh status -n {{ $labels.namespace }}` says who paused it, and why."

  - alert: KpsshNoLeader
    expr: absent(kpssh_leader{SCOPE,role="ROLE",segment="SEGMENT"} > 0)
    for: 2m
    labels: {severity: critical, role: ROLE, segment: SEGMENT, namespace: NAMESPACE}
    annotations:
      summary: No process in namespace NAMESPACE holds the role {{ $labels.role }}.
      description: Its pods are down, cannot reach the API server, or are not scraped.

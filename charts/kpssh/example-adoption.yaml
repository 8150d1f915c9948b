# A whole install that adopts two workers which are already in the cluster. See docs/guides/install.md.
image:
  repository: registry.example/kpssh

fleet:
  profiles: [existing]
  classes:
    existing:
      joinProfileRef: {name: existing}
  pools:
    existing:
      disruption:
        consolidateAfter: 2m
  hostDefaults:
    adoption: KeepNode
    user: kpssh
    sshKeySecretRef: {name: pool-ssh-key}
    power:
      deviceRef: {name: switch}
      policy: OnDemand
  # Each has the name of its Node.
  hosts:
    worker-1: {address: 192.0.2.11, power: {outlet: 1}}
    worker-2: {address: 192.0.2.12, power: {outlet: 2}}
  powerDevices:
    switch:
      driver: snmp
      address: 192.0.2.2
      # With the key `community`.
      secretRef: {name: switch}
      # The uplink.
      protectedOutlets: [8]

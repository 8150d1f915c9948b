# docs/guides/install.md is the guide. Hosts and their Secrets live in the release's namespace.

image:
  # No image is published yet: build the Dockerfile, push it, and name it here.
  repository: ""
  # Defaults to the chart's appVersion. A digest outranks the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The start of every name. Defaults to the release's name, with "-kpssh" added unless it has that.
fullnameOverride: ""

# For every pod. Each key from here to `probe` can also be set for one process, for one segment, or
# for one process of a segment. The more specific one wins, and maps are merged.
nodeSelector: {}
tolerations: []
# Whatever this says, kpssh is also kept off the nodes that it manages.
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# The flags of `kpssh <process> --help`, in camel case: {logLevel: debug, probeInterval: 1m}.
settings: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
ports:
  metrics: 8080
  health: 8081
  webhook: 8082
startupProbe: {periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 180}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}
livenessProbe: {periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
# Takes maxUnavailable or minAvailable. With neither, one pod may be down.
podDisruptionBudget:
  enabled: true

# Every replica is active, and takes a share of the hosts.
probe:
  replicas: 1
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 512Mi}
  serviceAccount: {create: true, name: "", annotations: {}}

# One leader; the rest stand by with warm caches. It keeps every pod of the cluster in memory.
provider:
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  serviceAccount: {create: true, name: "", annotations: {}}

# One leader; the rest stand by.
reaper:
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 512Mi}
  serviceAccount: {create: true, name: "", annotations: {}}

# One leader switches, and every replica serves the webhook API.
power:
  enabled: true
  replicas: 1
  # For Wake-on-LAN, whose broadcasts do not leave a pod network. The namespace must then allow
  # privileged pods, and each replica needs a node on which `ports` are free.
  hostNetwork: false
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 512Mi}
  serviceAccount: {create: true, name: "", annotations: {}}
  # The API listens while this Secret has a token: see docs/reference/hooks.md.
  webhook:
    secretName: kpssh-webhook
    service:
      enabled: false
      type: ClusterIP
      port: 8082
      annotations: {}

# For a small cluster: all four processes in one pod, as `kpssh run` has them, on half the memory. The pod has one
# account with the rights of all four. It takes their values, except replicas, resources and serviceAccount.
run:
  enabled: false
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  serviceAccount: {create: true, name: "", annotations: {}}

# Another set of processes for each network that the first cannot reach. They share its accounts.
segments: {}
#  barn:
#    nodeSelector: {site: barn}
#    probe: {replicas: 2}
#    power: {hostNetwork: true}

crds:
  # A Job before each install and upgrade brings kpssh's own CRDs up to date, which Helm never does.
  manage: true
  # That Job also creates NodePool and NodeClaim where they are missing. It has no right to change or
  # delete them. Turn this off if Karpenter is still to be installed.
  karpenter: true

rbac:
  # The rights of the four processes, and the ClusterRoles kpssh-viewer and kpssh-operator.
  create: true
  # Lets a kubelet turn a bootstrap token into a Node. Without it `join` runs and no Node appears.
  bootstrap: true
  # ValidatingAdmissionPolicies that narrow what RBAC cannot: which Secrets, Nodes, pods and NodeClaims.
  # There is no kpssh-operator without them.
  admissionPolicies: true
  # Adds kpssh-viewer to `view`, which thereby gains the right to read Nodes and volumes.
  aggregateToView: true
  # Who gets each role: [{kind: Group, name: on-call}].
  viewers: []
  operators: []

uninstall:
  # A Job first takes every host out of the cluster, and releases adopted workers. If it cannot, nothing is deleted.
  drain: true
  # It also wakes the hosts that sleep, since nothing will afterwards.
  wake: true
  # Keep it a minute below Helm's --timeout.
  timeout: 4m

# Those two Jobs. They also take the keys for every pod, above.
hooks:
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 512Mi}

# A fleet, by name. example-values.yaml is a whole one, and example-adoption.yaml adopts running workers.
fleet:
  # Shipped profiles to install: `kpssh profile show`. Keep one until no host is joined through it.
  # They are unsigned, and Helm would undo a signature: for Verified hosts, put a signed one in ownProfiles.
  profiles: []
  # For every object of the fleet. One of ownProfiles, classes or pools also takes `labels` and `annotations`.
  annotations: {}
  # The spec of each SSHJoinProfile of your own.
  ownProfiles: {}
  # The spec of each SSHNodeClass.
  classes: {}
  # The spec of each NodePool. nodeClassRef defaults to the class of the same name, or the only one.
  pools: {}
  # Merged under each host. Its `power` applies only to hosts that have a `power` of their own.
  hostDefaults: {}
  # The spec of each SSHHost, and `class`, `segment`, `labels` and `annotations`.
  hosts: {}
  # The spec of each PowerDevice, and `segment`, `labels` and `annotations`.
  powerDevices: {}
  # The keys of each Secret, for --set-file. Helm keeps a copy in the release's history.
  secrets: {}

# For `kpssh savings`: {pricePerKWh: 0.30, currency: EUR}. Set them here, or with that command, and not both.
savings: {}

# Any other manifests. They are not templates, so a {{ in one stays as it is.
extraObjects: []

metrics:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    # The alerts need the labels `namespace` and `job` as they are.
    relabelings: []
    metricRelabelings: []
  prometheusRule:
    enabled: false
    labels: {}
    # Added to every alert.
    alertLabels: {}
    # Alerts to leave out: {KpsshDrainStuck: true}.
    disabled: {}
    # Where your team reads that page. Each alert links to its own section.
    runbookURL: docs/reference/troubleshooting.md
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}

# Each `to` and `from` is a list of NetworkPolicy peers. An empty one means anywhere.
networkPolicy:
  enabled: false
  metrics:
    from: []
  webhook:
    from: []
  apiServer:
    to: []
    ports: [{port: 443}, {port: 6443}]
  # Hosts and bastions. The SSH ports in fleet.hosts are added.
  hosts:
    to: []
    ports: [{port: 22}]
  # For the power process alone: SNMP, Wake-on-LAN, IPMI, HTTP, Home Assistant, UniFi and MQTT.
  devices:
    to: []
    ports:
      - {port: 161, protocol: UDP}
      - {port: 9, protocol: UDP}
      - {port: 623, protocol: UDP}
      - {port: 80}
      - {port: 443}
      - {port: 8123}
      - {port: 8443}
      - {port: 1883}
      - {port: 8883}
  extraEgress: []

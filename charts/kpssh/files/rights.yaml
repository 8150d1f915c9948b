# What each process may do, by where: `cluster`, `pool` (the release's namespace), or another namespace.
# A watch needs list and watch. `get` is there only where a process reads past its cache.

probe:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  pool:
    - &hosts-status {apiGroups: [&ours karpenter.dklesev.github.io], resources: [sshhosts/status], verbs: [patch]}
    - {apiGroups: [*ours], resources: [sshhosts], verbs: [get, list, watch]}
    - &keys {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
    - &leases {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch]}
    - &events {apiGroups: [""], resources: [events], verbs: [create]}

provider:
  cluster:
    - {apiGroups: [*ours], resources: [sshjoinprofiles], verbs: [get, list, watch]}
    - {apiGroups: [*ours], resources: [sshnodeclasses], verbs: [get, list, watch, patch]}
    - {apiGroups: [*ours], resources: [sshnodeclasses/status], verbs: [patch]}
    - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, watch]}
    - {apiGroups: [karpenter.sh], resources: [nodeclaims/status, nodepools/status], verbs: [patch]}
    - {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [list, watch]}
    # To name an owner that blocks deletion, where OwnerReferencesPermissionEnforcement is on.
    - {apiGroups: [karpenter.sh], resources: [nodeclaims/finalizers, nodepools/finalizers], verbs: [update]}
    - &nodes {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
    # To close a leaving Node to pods that tolerate a cordon, and to say that a kept Node has no kubelet.
    - &nodes-status {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
    # A pod is deleted only when a terminationGracePeriod runs out, or its node is dead.
    - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [""], resources: [namespaces, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
    # For the pods that are yet to come.
    - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [get, list, watch]}
    - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers/status], verbs: [patch]}
    - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [get]}
    - {apiGroups: [batch], resources: [cronjobs], verbs: [list, watch]}
    - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [list, watch]}
    - {apiGroups: [longhorn.io], resources: [replicas], verbs: [list, watch]}
    - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
    # To yield to another installation.
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
    # On pods, in any namespace.
    - *events
  pool:
    - &hosts {apiGroups: [*ours], resources: [sshhosts], verbs: [get, list, watch, patch]}
    - *hosts-status
    - {apiGroups: [*ours], resources: [powerdevices], verbs: [list, watch]}
    - {apiGroups: [*ours], resources: [hostrecords], verbs: [get, list, create, patch, delete]}
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get]}
    - *leases
  kube-system:
    - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  kube-public:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
  kube-node-lease:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}

reaper:
  cluster:
    # `patch`, here and on Secrets and devices, is for the finalizer that keeps what `leave` needs.
    - {apiGroups: [*ours], resources: [sshjoinprofiles], verbs: [get, list, watch, patch]}
    - {apiGroups: [*ours], resources: [sshnodeclasses], verbs: [list, watch]}
    - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch]}
    - {apiGroups: [karpenter.sh], resources: [nodepools, nodeoverlays], verbs: [list, watch]}
    - *nodes
    - *nodes-status
    # Read before each Node is deleted.
    - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list]}
    - {apiGroups: [longhorn.io], resources: [replicas], verbs: [list]}
  pool:
    - *hosts
    - *hosts-status
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, patch]}
    - {apiGroups: [*ours], resources: [powerdevices], verbs: [get, list, watch, patch]}
    # It also collects the Leases of probes that are gone.
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch, delete]}
    - *events
  kube-system:
    - {apiGroups: [""], resources: [secrets], verbs: [delete]}
  # Where the events of cluster-scoped objects go.
  default:
    - *events

power:
  cluster:
    - {apiGroups: [*ours], resources: [sshjoinprofiles, sshnodeclasses], verbs: [list, watch]}
    - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, delete]}
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  pool:
    - *hosts
    - *hosts-status
    - {apiGroups: [*ours], resources: [powerdevices], verbs: [get, list, watch]}
    - {apiGroups: [*ours], resources: [powerdevices/status], verbs: [patch]}
    - *keys
    - *leases
    - *events
  default:
    - *events

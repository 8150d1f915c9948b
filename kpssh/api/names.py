"""Names of labels, annotations, taints and finalizers."""

GROUP = "karpenter.dklesev.github.io"
API_VERSION = f"{GROUP}/v1beta1"
DEFAULT_NAMESPACE = "kpssh-system"

# On SSHHosts.
HOST_CLASS = f"{GROUP}/host-class"
SEGMENT = f"{GROUP}/segment"
MAINTENANCE = f"{GROUP}/maintenance"
HOLD = f"hold.{GROUP}/"  # followed by the owner
POWER_REQUEST = f"{GROUP}/power-request"
POWER_REQUEST_ID = f"{GROUP}/power-request-id"
POWER_REQUEST_REASON = f"{GROUP}/power-request-reason"
# Who set the maintenance or the power-request annotation, as "VALUE by ACTOR".
MAINTENANCE_BY, POWER_REQUEST_BY = f"{MAINTENANCE}-by", f"{POWER_REQUEST}-by"
# How long the power request lasts, as "VALUE for DURATION".
POWER_REQUEST_FOR = f"{POWER_REQUEST}-for"
HOOK_PROOF = f"{GROUP}/hook-proof"
# `host adopt --copy-key` put the pool's key on it, so `host release` removes that.
COPIED_KEY = f"{GROUP}/copied-key"
# The fingerprint of the key that `key rotate` last finished on this host.
ROTATED_TO = f"{GROUP}/rotated-to"
# When a person asked for maintenance outside the window.
MAINTAIN_REQUEST = f"{GROUP}/maintain-request"
ABANDON = f"{GROUP}/abandon"
FINALIZER = f"{GROUP}/termination"
# The finalizer that keeps an adopted worker's SSHHost until the worker has been given back.
RELEASE = f"{GROUP}/release"

# On NodeClaims and Nodes.
NODE_CLASS = f"{GROUP}/sshnodeclass"
MANAGED = f"{GROUP}/managed"
HOST = f"{GROUP}/host"
POOL_NAMESPACE = f"{GROUP}/pool-namespace"
NODE_CLASS_HASH = f"{GROUP}/nodeclass-hash"
NODE_CLASS_HASH_VERSION = f"{GROUP}/nodeclass-hash-version"
# The profile, with its version, and the digest of the cluster's CA that the host joined with.
PROFILE = f"{GROUP}/profile"
CA_DIGEST = f"{GROUP}/ca-digest"
# A hash made under another version cannot be compared, so it is recomputed.
HASH_VERSION = "kpssh1"
# REPLACES names the claims to drain once this claim is Ready. SUCCEEDS names the claim to drain before this
# one joins.
REPLACES = f"{GROUP}/replaces"
SUCCEEDS = f"{GROUP}/succeeds"
# Asks the provider of the host's segment to reboot it. The value is the current boot id.
REBOOT = f"{GROUP}/reboot"
# The cordon of this Node is kpssh's own.
CORDONED = f"{GROUP}/cordoned"
# The Node stays while its host is out. The value says why.
KEPT = f"{GROUP}/kept"
# Pairs a Node that must outlive its claim with that claim, in place of an owner reference.
NODE_CLAIM = f"{GROUP}/nodeclaim"
# Lists the labels, taints and annotations that a Node got from its last claim. The next claim replaces them.
FROM_CLAIM = f"{GROUP}/from-claim"
# On a claim that wakes a kept Node only for upkeep.
ERRAND = f"{GROUP}/errand"
# On a Node: the upkeep that timed out.
ERRANDS_GIVEN_UP = f"{GROUP}/errands-given-up"
# On an adopted worker's Node and claims. The value is its SSHHost's `spec.adoption`.
ADOPTED = f"{GROUP}/adopted"
# On an adopted worker's claim that was deleted in order to drain it. Any other deletion releases the worker.
RETIRED = f"{GROUP}/retired"
# On a claim that was deleted for its age.
EXPIRED = f"{GROUP}/expired"
# On a claim: why consolidation spares it, where only the leader remembers the reason.
SPARED = f"{GROUP}/spared"
# A taint that steers evicted pods away from an overloaded Node.
OVERLOADED = f"{GROUP}/overloaded"
POOL_TAINT = f"{GROUP}/pool"

# On HostRecords: which part of the history one holds.
RECORD = f"{GROUP}/record"

# On Leases.
ROLE = f"{GROUP}/role"
PAUSE = f"{GROUP}/pause"

NODE_POOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"
DO_NOT_SYNC_TAINTS = "karpenter.sh/do-not-sync-taints"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
NODE_POOL_HASH = "karpenter.sh/nodepool-hash"
NODE_POOL_HASH_VERSION = "karpenter.sh/nodepool-hash-version"
TERMINATION_TIMESTAMP = "karpenter.sh/nodeclaim-termination-timestamp"
UNREGISTERED = "karpenter.sh/unregistered"
DISRUPTED = "karpenter.sh/disrupted"
TERMINATION = "karpenter.sh/termination"

HOSTNAME = "kubernetes.io/hostname"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
ZONE = "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
EXCLUDE_DISRUPTION = "node.kubernetes.io/exclude-disruption"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
SELECTED_NODE = "volume.kubernetes.io/selected-node"

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

# The profile of adopted workers, and the values of `spec.adoption`.
EXISTING = "existing"
KEEP_NODE, DELETE_NODE = "KeepNode", "DeleteNode"
# The profile of EKS Hybrid Nodes, and a label that nodeadm gives them.
NODEADM, EKS_COMPUTE_TYPE = "nodeadm-ssm", "eks.amazonaws.com/compute-type"

PROVIDER_SCHEME = "kpssh://"
BOOTSTRAP_GROUP = "system:bootstrappers:kpssh"


def in_use(namespace: str) -> str:
    """The finalizer on what the hosts of this namespace need in order to leave."""
    return f"in-use.{GROUP}/{namespace}"

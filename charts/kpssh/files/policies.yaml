# RBAC cannot say "only bootstrap tokens" or "only its own Nodes". These hold for kpssh's accounts alone.
# The chart replaces PROVIDERS with the accounts that run a provider.

tokens:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [secrets], operations: [CREATE, DELETE]}
  variables:
    - {name: secret, expression: "object != null ? object : oldObject"}
  validations:
    - message: kpssh may create and delete only bootstrap tokens of its own group
      reason: Forbidden
      # The group is system:bootstrappers:kpssh, and a Secret's data is base64.
      expression: >-
        variables.secret.?type.orValue('') == 'bootstrap.kubernetes.io/token' &&
        variables.secret.?data[?'auth-extra-groups'].orValue('') == 'c3lzdGVtOmJvb3RzdHJhcHBlcnM6a3Bzc2g='
    - message: a bootstrap token of kpssh's must expire
      reason: Forbidden
      expression: object == null || object.?data[?'expiration'].orValue('') != ''

nodes:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [nodes, nodes/status], operations: [UPDATE, DELETE]}
  variables:
    - {name: labels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: providerID, expression: "oldObject.?spec.?providerID.orValue('')"}
    - name: own
      expression: >-
        variables.providerID.startsWith('kpssh://') ||
        'karpenter.dklesev.github.io/sshnodeclass' in variables.labels ||
        'karpenter.dklesev.github.io/host' in oldObject.metadata.?annotations.orValue({})
    - name: barred
      expression: >-
        'node-role.kubernetes.io/control-plane' in variables.labels || 'karpenter.sh/nodepool' in variables.labels
    - name: joining
      expression: oldObject.?spec.?taints.orValue([]).exists(taint, taint.key == 'karpenter.sh/unregistered')
    # The provider marks a Node to register or adopt it. The reaper marks a zombie that it knows by its providerID.
    - name: taken
      expression: >-
        (request.userInfo.username in PROVIDERS || variables.providerID != '') && object != null &&
        'karpenter.dklesev.github.io/host' in object.metadata.?annotations.orValue({})
    # relieveAbove steers evicted pods away from any overloaded Node, with one soft taint.
    - name: steers
      expression: >-
        object != null && request.?subResource.orValue('') == '' &&
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key,
          dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key]) &&
        ['unschedulable', 'providerID', 'podCIDRs'].all(key, dyn(object.spec)[?key] == dyn(oldObject.spec)[?key]) &&
        [[object, oldObject].map(node, node.spec.?taints.orValue([]).filter(taint,
          taint.key != 'karpenter.dklesev.github.io/overloaded' || taint.effect != 'PreferNoSchedule'))
        ].all(others, others[0] == others[1])
  validations:
    - message: kpssh may change or delete only its own Nodes
      reason: Forbidden
      expression: variables.steers || variables.own || !variables.barred && (variables.joining || variables.taken)
    - message: kpssh may not delete the Node of an adopted worker
      reason: Forbidden
      expression: >-
        object != null ||
        oldObject.metadata.?annotations[?'karpenter.dklesev.github.io/adopted'].orValue('') != 'KeepNode'

# A pod does not say whose Node it is on, so this is checked against each Node that is not kpssh's.
pods:
  # While the API server loads those Nodes, `Fail` would refuse everyone's deletions.
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: Node}
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions: [{key: karpenter.dklesev.github.io/sshnodeclass, operator: DoesNotExist}]
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [pods], operations: [DELETE]}
  validations:
    - message: kpssh may delete only pods on its own Nodes
      reason: Forbidden
      expression: "!(oldObject.spec.?nodeName.orValue('') in ['', string(params.metadata.name)])"

claims:
  matchConstraints:
    resourceRules:
      - apiGroups: [karpenter.sh]
        apiVersions: ["*"]
        resources: [nodeclaims, nodeclaims/status]
        operations: [CREATE, UPDATE, DELETE]
  validations:
    - message: kpssh may write only NodeClaims that name an SSHNodeClass
      reason: Forbidden
      expression: >-
        (oldObject != null ? oldObject : object).spec.nodeClassRef.group == 'karpenter.dklesev.github.io'

# The right to patch is for annotations and finalizers.
specs:
  matchConstraints:
    resourceRules:
      - apiGroups: [karpenter.dklesev.github.io]
        apiVersions: ["*"]
        resources: [sshhosts, sshnodeclasses, sshjoinprofiles, powerdevices]
        operations: [UPDATE]
  validations:
    - message: kpssh may not change the spec of a host, class, profile or device
      reason: Forbidden
      expression: object.spec == oldObject.spec

secrets:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [secrets], operations: [UPDATE]}
  validations:
    - message: kpssh may change only the finalizers of a Secret
      reason: Forbidden
      expression: >-
        object.?data == oldObject.?data &&
        ['labels', 'annotations', 'ownerReferences'].all(key,
          dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key])

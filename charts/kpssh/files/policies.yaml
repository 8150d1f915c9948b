# RBAC cannot say "only bootstrap tokens" or "only its own Nodes". These hold for kpssh's accounts alone.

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

# A zombie's Node can lack every mark of kpssh, so this names the Nodes that are surely someone else's.
nodes:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [nodes, nodes/status], operations: [UPDATE, DELETE]}
  variables:
    - {name: labels, expression: "oldObject.metadata.?labels.orValue({})"}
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
    - message: kpssh may not change or delete a Node of the control plane or of another Karpenter provider
      reason: Forbidden
      expression: >-
        variables.steers ||
        oldObject.?spec.?providerID.orValue('').startsWith('kpssh://') ||
        'karpenter.dklesev.github.io/sshnodeclass' in variables.labels ||
        !('node-role.kubernetes.io/control-plane' in variables.labels || 'karpenter.sh/nodepool' in variables.labels)
    - message: kpssh may not delete the Node of an adopted worker
      reason: Forbidden
      expression: >-
        object != null ||
        oldObject.metadata.?annotations[?'karpenter.dklesev.github.io/adopted'].orValue('') != 'KeepNode'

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

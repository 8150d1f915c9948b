# The ClusterRoles for people. The operator has the viewer's rules too. Neither reads a Secret.

viewer:
  - apiGroups: [&ours karpenter.dklesev.github.io]
    resources: [sshhosts, sshnodeclasses, sshjoinprofiles, powerdevices, hostrecords]
    verbs: &read [get, list, watch]
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims, nodeoverlays], verbs: *read}
  # What the planner reads, for `status`, `why` and `plan`.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumes, persistentvolumeclaims, events, podtemplates]
    verbs: *read
  - {apiGroups: [apps], resources: [daemonsets], verbs: *read}
  - {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [get]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: *read}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: *read}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: *read}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: *read}
  - {apiGroups: [longhorn.io], resources: [replicas], verbs: *read}
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kpssh-prices], verbs: *read}
  # Which processes run, and the pause.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: *read}

operator:
  # `operate` allows nothing. It tells the policy below whose patches to limit.
  - {apiGroups: [*ours], resources: [sshhosts], verbs: [patch, operate]}
  # `park` drains a host by deleting its claim.
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kpssh-pause], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

# It holds for whoever has the operator's role and no right to edit hosts.
policy:
  matchConstraints:
    resourceRules:
      - {apiGroups: [*ours], apiVersions: ["*"], resources: [sshhosts], operations: [UPDATE]}
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], resources: [nodeclaims], operations: [DELETE]}
  matchConditions:
    - name: by-an-operator
      expression: >-
        [authorizer.group('karpenter.dklesev.github.io').resource('sshhosts').namespace('NAMESPACE')].all(hosts,
          hosts.check('operate').allowed() && !hosts.check('update').allowed())
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: >-
        kpssh-operator may delete only NodeClaims that name an SSHNodeClass
      reason: Forbidden
      expression: >-
        object != null || oldObject.spec.nodeClassRef.group == 'karpenter.dklesev.github.io' ||
        authorizer.requestResource.check('update').allowed()
    - message: >-
        kpssh-operator may only wake, sleep and park a host; any other change needs the right to update
        sshhosts, which cluster-admin has
      reason: Forbidden
      expression: >-
        object == null || object.spec == oldObject.spec &&
        ['labels', 'finalizers', 'ownerReferences'].all(key,
          dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key]) &&
        variables.before.all(key, key in variables.after ||
          key.matches('^(hold[.]karpenter.dklesev.github.io/|karpenter.dklesev.github.io/(maintenance|power-request))')) &&
        variables.after.all(key, variables.before[?key] == variables.after[?key] ||
          key.startsWith('karpenter.dklesev.github.io/power-request') ||
          key in ['hold.karpenter.dklesev.github.io/manual', 'karpenter.dklesev.github.io/maintenance-by'] ||
          key == 'karpenter.dklesev.github.io/maintenance' && variables.after[key].matches('^manual(: |$)'))
    - message: kpssh-operator may act only under their own name
      reason: Forbidden
      expression: >-
        object == null || variables.after.all(key, variables.before[?key] == variables.after[?key] ||
          !key.endsWith('-by') || variables.after[key].endsWith(' by ' + request.userInfo.username))

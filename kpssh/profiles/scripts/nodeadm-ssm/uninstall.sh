#!/usr/bin/env bash
# kpssh-phase: uninstall
# Leaves, deregisters from SSM and removes what nodeadm installed. The next join needs an activation.
set -euo pipefail
source ../nodeadm-ssm/leave.sh

rm -f "$state/initialized"
if [[ -e $tracker ]]; then
  kubelet_is_nodeadms || other_kubelets+=(kubelet)
  refuse_units "${other_kubelets[@]}"
  [[ -x $nodeadm ]] || die "$nodeadm is gone: run kpssh host warm to fetch it, then uninstall again"
  "$nodeadm" uninstall >&2 ||
    die "nodeadm uninstall failed. If SSM has deregistered this host, delete $registration and try again"
fi
[[ ! -e $containerd_config.before-kpssh ]] || mv "$containerd_config"{.before-kpssh,}
rm -rf "$state" "$nodeadm" "$nodeadm.new"

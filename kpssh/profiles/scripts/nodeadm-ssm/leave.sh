#!/usr/bin/env bash
# kpssh-phase: leave
# Stops and disables the kubelet, and ends what it left running. The SSM agent stays, and with it the
# host's identity. Where join never ran, this changes nothing.
set -euo pipefail
source ../nodeadm-ssm/host.sh
source ../common/pods.sh

if kubelet_is_nodeadms; then
  retire kubelet
  systemctl -q is-active "${other_kubelets[@]}" || end_pods
fi
check_left
if [[ -e $kubelet_drop_in || -e $kubelet_flags ]]; then
  rm -f "$kubelet_drop_in" "$kubelet_flags"
  systemctl daemon-reload
fi
sync -f /etc

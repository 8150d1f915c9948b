#!/bin/bash
# kpssh-phase: uninstall
# Leaves, then removes the kubelet and puts containerd's settings back. The distribution's packages stay.
set -euo pipefail
source ../tls-bootstrap/leave.sh

if grep -qsF "ExecStart=$kubelet_bin" "$kubelet_unit"; then
  rm "$kubelet_unit"
fi
if [[ -e $private_unit ]]; then
  retire kpssh-containerd
  check_left
  # Its contents only: the directory may be a disk of its own.
  [[ ! -d /var/lib/kpssh-containerd ]] || find /var/lib/kpssh-containerd -xdev -mindepth 1 -delete
  rm -f "$private_config" "$private_unit"
fi
if [[ -e $system_config.before-kpssh ]] && ! foreign_kubelet_runs; then
  mv "$system_config.before-kpssh" "$system_config"
fi
rm -rf "$fetched_containerd" "$kubelet_bin" "$kubelet_bin.new" /etc/kpssh/resolv.conf
systemctl daemon-reload

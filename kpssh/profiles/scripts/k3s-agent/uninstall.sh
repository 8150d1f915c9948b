#!/usr/bin/env bash
# kpssh-phase: uninstall
# Leaves, then removes k3s and its images. Local volumes stay, and so does
# a k3s that was here before kpssh.
set -euo pipefail
source ../k3s-agent/leave.sh

if grep -qsF '(kpssh)' "$unit"; then
  refuse_other_k3s
  if [[ -e $unit.before-kpssh ]]; then
    mv "$unit.before-kpssh" "$unit"
  else
    remove "$agent_dir" "$data_dir/data" "$k3s" "$k3s.new"
    rm "$unit"
  fi
  systemctl daemon-reload
fi

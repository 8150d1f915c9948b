#!/usr/bin/env bash
# kpssh-phase: leave
# Stops and disables the agent, ends what it left running, and deletes its token and certificates. The
# binary, the images and the node password stay. Where join never ran, this changes nothing.
set -euo pipefail
source ../k3s-agent/host.sh
source ../common/pods.sh

# k3s runs its own containerd, which is gone by now and has not tidied up.
clear_runtime() {
  local target
  while read -r target; do
    [[ ! $target =~ ^/run/(k3s/|netns/cni-) ]] || attempt detach "$(printf %b "$target")"
  done < <(findmnt -rno TARGET | sort -r)
  attempt remove /run/k3s /run/netns/cni-*
}

if [[ -e $config ]] || grep -qsF '(kpssh)' "$unit"; then
  retire k3s-agent
fi
if [[ -e $config ]]; then
  if ! systemctl -q is-active "${other_kubelets[@]}"; then
    end_pods
    clear_runtime
    attempt forget_node
  fi
  check_left
  rm "$config" # last, so that a leave that was cut short does it all again
fi
check_left
rm -f "$config.new"
sync -f /etc

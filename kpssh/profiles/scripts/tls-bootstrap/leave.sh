#!/bin/bash
# kpssh-phase: leave
# Stops and disables the kubelet, ends what it left running, and deletes its credentials. Binaries and
# images stay. Where join never ran, it changes nothing.
set -euo pipefail
source ../tls-bootstrap/host.sh
source ../common/pods.sh

# The pods' network namespaces, found while their processes can still show which they are.
pod_networks() {
  local pid namespace
  while read -r pid; do
    for namespace in /run/netns/cni-*; do
      [[ ! $namespace -ef /proc/$pid/ns/net ]] || echo "${namespace##*/}"
    done
  done < <(pod_processes) | sort -u
}

end_sandboxes() {
  local networks each
  networks=$(pod_networks)
  end_pods
  for each in $networks; do ip netns delete "$each" || true; done # containerd may have been quicker
  for each in /run/"$runtime"/io.containerd.grpc.v1.cri/sandboxes/*/shm; do
    ! mountpoint -q "$each" || attempt umount -l "$each"
  done
}

find_runtime
! kubelet_is_ours || retire kubelet
if [[ -e $kubelet_drop_in ]]; then
  foreign_kubelet_runs || end_sandboxes
  if [[ $runtime != containerd ]] || ! containerd_is_shared; then
    retire "$runtime"
  fi
  attempt rm -rf "$node_dir"
  check_left
  rm "$kubelet_drop_in" # last, so that a leave that was cut short does it all again
  systemctl daemon-reload
  find /etc/systemd/system -maxdepth 1 -type d -exec sync {} + # or a power cut could enable it again
fi
check_left

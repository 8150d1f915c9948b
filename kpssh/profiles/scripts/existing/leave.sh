#!/usr/bin/env bash
# kpssh-phase: leave
# Stops the worker's own unit, and the containers that outlive it. The unit stays enabled, so the next boot
# starts it again. No file changes.
set -euo pipefail
source ../existing/unit.sh
source ../common/containers.sh

find_worker_unit
case $worker_unit in
  kubelet) runtime_socket=/run/containerd/containerd.sock ;;
  k0sworker) runtime_socket=/run/k0s/containerd.sock ;;
  *) runtime_socket=/run/k3s/containerd/containerd.sock ;; # RKE2's too
esac
systemctl stop "$worker_unit"
stop_containers

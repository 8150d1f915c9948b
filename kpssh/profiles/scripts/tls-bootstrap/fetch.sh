#!/bin/bash
# kpssh-phase: fetch
# Puts the next kubelet and containerd beside those in use, and checks that they suit the host and the cluster.
set -euo pipefail
source ../tls-bootstrap/host.sh
source ../tls-bootstrap/needs.sh
source ../common/download.sh
source ../tls-bootstrap/release.sh

umask 022
check_values
arch=$(architecture)
kubelet_version=$(wanted_version)
check_skew "$kubelet_version"
check_cgroups "" "$kubelet_version"
get_kubelet stage "$kubelet_version" "$arch"
"$staged" --version >/dev/null || die "kubelet $kubelet_version does not run on this host"
containerd_version=$(containerd_to_fetch "$kubelet_version")
[[ -z $containerd_version ]] || get_containerd stage "$containerd_version" "$arch"

#!/bin/bash
# kpssh-phase: install
# kpssh-free: KPSSH_VAR_k8sMinor KPSSH_VAR_containerdVersion
# Installs containerd and a checksummed kubelet. Starts no kubelet.
#   k8sMinor           "1.34" for its newest patch, or "1.34.3". Unset, the API server's own version.
#   releaseURL         A mirror of the Kubernetes release site.
#   containerdVersion  A release to fetch. Unset, the distribution's is used if the kubelet supports it.
#   containerdURL      A mirror of containerd's releases.
set -euo pipefail
source ../tls-bootstrap/host.sh
source ../tls-bootstrap/needs.sh
source ../common/download.sh
source ../tls-bootstrap/release.sh
source ../tls-bootstrap/containerd.sh

install_packages() {
  local need missing=()
  for need in containerd:containerd curl:curl openssl:openssl iptables:iptables ip:iproute2 pkill:procps; do
    command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
  done
  # Flannel and others rely on the standard plugins. With no apt-get, the network add-on must bring them.
  if [[ ! -e /usr/lib/cni/bridge && ! -e /opt/cni/bin/bridge ]] && command -v apt-get >/dev/null; then
    missing+=(containernetworking-plugins)
  fi
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || unfit "this host has no apt-get: install ${missing[*]} on it first"
  apt-get -q update || true # one broken source must not hide the good ones
  DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=300 --no-install-recommends \
    install ca-certificates "${missing[@]}"
}

install_unit() {
  ! systemctl cat kubelet >/dev/null 2>&1 || return 0 # a packaged unit does as well; join overrides it
  cat >"$kubelet_unit" <<EOF
[Unit]
Description=Kubernetes kubelet (kpssh)
ConditionPathExists=$kubelet_drop_in

[Service]
ExecStart=$kubelet_bin

[Install]
WantedBy=multi-user.target
EOF
}

umask 022
[[ -d /run/systemd/system ]] || unfit "this profile needs systemd"
! foreign_kubelet_runs || die "a kubelet that kpssh did not start runs on this host: stop it first"
check_values
arch=$(architecture)
install_packages
kubelet_version=$(wanted_version)
check_cgroups "" "$kubelet_version"
get_kubelet download "$kubelet_version" "$arch"
install_containerd "$kubelet_version" "$arch"
install_unit
systemctl daemon-reload
sync -f /etc /opt

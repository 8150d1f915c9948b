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
source ../tls-bootstrap/containerd.sh

release_url=${KPSSH_VAR_releaseURL:-https://dl.k8s.io/release}
release_url=${release_url%/}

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

wanted_version() {
  local version=${KPSSH_VAR_k8sMinor:-} reply
  version=${version#v}
  if [[ -z $version ]]; then
    reply=$(curl -fsS -m 15 --cacert <(base64 -d <<<"$KPSSH_CLUSTER_CA_B64") \
      --url "$KPSSH_CLUSTER_ENDPOINT/version") || true
    [[ $reply =~ \"gitVersion\":\ *\"(v[0-9]+\.[0-9]+\.[0-9]+) ]] ||
      die "$KPSSH_CLUSTER_ENDPOINT does not tell its version: set the var k8sMinor"
    echo "${BASH_REMATCH[1]}"
  elif [[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]]; then
    echo "v$version"
  elif [[ $version =~ ^[0-9]+\.[0-9]+$ ]]; then
    reply=$(fetch "$release_url/stable-$version.txt") || exit
    [[ $reply =~ ^v"$version"\.[0-9]+$ ]] || die "$release_url/stable-$version.txt names no $version release"
    echo "$reply"
  else
    die "the var k8sMinor must look like 1.34 or 1.34.3"
  fi
}

check_values() {
  expect KPSSH_VAR_releaseURL '(https?://[^[:space:]]+)?' 'an http or https URL'
  expect KPSSH_VAR_containerdURL '(https?://[^[:space:]]+)?' 'an http or https URL'
  expect KPSSH_VAR_containerdVersion '(v?[2-9]\.[0-9]+\.[0-9]+)?' 'a release of containerd 2 or later, such as 2.3.6'
}

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64 | arm64) echo arm64 ;;
    ppc64le | s390x) uname -m ;;
    *) unfit "Kubernetes publishes no kubelet for $(uname -m): use a 64-bit system" ;;
  esac
}

# install_kubelet VERSION ARCH
install_kubelet() {
  local url=$release_url/$1/bin/linux/$2/kubelet checksum
  checksum=$(fetch "$url.sha256")
  download "$url" "${checksum%% *}" "$kubelet_bin"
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
install_kubelet "$kubelet_version" "$arch"
install_containerd "$kubelet_version" "$arch"
install_unit
systemctl daemon-reload
sync -f /etc /opt

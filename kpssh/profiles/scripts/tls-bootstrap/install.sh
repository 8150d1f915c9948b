#!/bin/bash
# kpssh-phase: install
# Installs the distribution's containerd and a checksummed kubelet. Starts no kubelet.
#   k8sMinor    "1.34" for its newest patch, or "1.34.3". Unset, the API server's own version.
#   releaseURL  A mirror of the Kubernetes release site.
set -euo pipefail
source ../tls-bootstrap/host.sh
source ../tls-bootstrap/needs.sh
source ../common/download.sh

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
  command -v apt-get >/dev/null || die "this host has no apt-get: install ${missing[*]} on it first"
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

install_kubelet() {
  local release_url=${KPSSH_VAR_releaseURL:-https://dl.k8s.io/release} arch version url checksum
  release_url=${release_url%/}
  [[ $release_url =~ ^https?:// ]] || die "the var releaseURL must be an http or https URL"
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64 | arm64) arch=arm64 ;;
    ppc64le | s390x) arch=$(uname -m) ;;
    *) die "Kubernetes publishes no kubelet for $(uname -m): use a 64-bit system" ;;
  esac
  version=$(wanted_version)
  check_cgroups "" "$version"
  url=$release_url/$version/bin/linux/$arch/kubelet
  checksum=$(fetch "$url.sha256")
  download "$url" "${checksum%% *}" "$kubelet_bin"
}

# The host's own containerd settings, changed only where a kubelet needs it: the CRI plugin on, systemd's
# cgroups, and CNI plugins in /opt/cni/bin, where network add-ons put them and Debian does not look.
for_kubernetes() {
  local cgroups='/runtimes\.runc\.options\]/a SystemdCgroup = true'
  [[ $1 != *SystemdCgroup* ]] || cgroups='s/SystemdCgroup = false/SystemdCgroup = true/'
  sed -E -e '/^disabled_plugins.*cri/c disabled_plugins = []' -e '/bin_dirs? =/s#/usr/lib/cni#/opt/cni/bin#' \
    -e "$cgroups" <<<"$1"
}

# A second containerd from the same binary, which shares no file or socket with the first.
configure_private_containerd() {
  mkdir -p "${private_config%/*}"
  for_kubernetes "$1" | sed -E -e '/^imports =/d' -e 's#/run/nri/#/run/kpssh-containerd/nri/#' \
    -e '/^\[(debug|grpc|metrics|ttrpc)\]/,/^$/s/(address = ).*/\1""/' >"$private_config"
  cat >"$private_unit" <<EOF
[Unit]
Description=containerd for Kubernetes (kpssh)
After=network.target

[Service]
Type=notify
ExecStart=$(command -v containerd) --config $private_config --root /var/lib/kpssh-containerd \\
  --state /run/kpssh-containerd --address /run/kpssh-containerd/containerd.sock
Restart=always
Delegate=yes
KillMode=process
TasksMax=infinity
OOMScoreAdjust=-999

[Install]
WantedBy=multi-user.target
EOF
}

configure_containerd() {
  local current wanted plugin
  current=$(containerd config dump)
  wanted=$(for_kubernetes "$current")
  if [[ -e $private_unit ]] || containerd_is_shared; then
    configure_private_containerd "$current"
  elif [[ $wanted != "$current" ]]; then
    mkdir -p "${system_config%/*}"
    touch "$system_config"
    [[ -e $system_config.before-kpssh ]] || cp -p "$system_config" "$system_config.before-kpssh"
    systemctl stop containerd # first, so that it cannot be left running on the old settings
    put "$system_config" 644 <<<"$wanted"
  fi
  mkdir -p /opt/cni/bin
  for plugin in /usr/lib/cni/*; do
    [[ ! -f $plugin || -e /opt/cni/bin/${plugin##*/} ]] || cp "$plugin" /opt/cni/bin/
  done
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
[[ -d /run/systemd/system ]] || die "this profile needs systemd"
! foreign_kubelet_runs || die "a kubelet that kpssh did not start runs on this host: stop it first"
install_packages
install_kubelet
configure_containerd
install_unit
systemctl daemon-reload
sync -f /etc /opt

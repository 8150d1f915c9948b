#!/usr/bin/env bash
# kpssh-phase: install
# kpssh-free: KPSSH_VAR_k3sVersion
# Installs a checksummed k3s and its unit, neither enabled nor started. k3s's own installer is not used:
# it has no checksum, and the k3s-killall.sh that it writes also stops servers and WireGuard links.
#   k3sVersion  A release such as v1.34.1+k3s1, no newer than the servers'.
#   releaseURL  A mirror of k3s's releases.
set -euo pipefail
source ../k3s-agent/host.sh
source ../common/download.sh

install_k3s() {
  local url=${KPSSH_VAR_releaseURL:-https://github.com/k3s-io/k3s/releases/download} arch asset sums
  local version=${KPSSH_VAR_k3sVersion:-}
  expect KPSSH_VAR_releaseURL '(https?://[^[:space:]]+)?' 'an http or https URL'
  expect KPSSH_VAR_k3sVersion 'v[0-9]+\.[0-9]+\.[0-9]+(-rc[0-9]+)?\+k3s[0-9]+' \
    'a release such as v1.34.1+k3s1; kubectl version shows what the servers run'
  case $(uname -m) in
    x86_64) arch=amd64 asset=k3s ;;
    aarch64 | arm64) arch=arm64 asset=k3s-arm64 ;;
    armv7* | armv8l) arch=arm asset=k3s-armhf ;;
    *) unfit "k3s is not built for $(uname -m)" ;;
  esac
  url=${url%/}/${version/+/%2B}
  sums=$(fetch "$url/sha256sum-$arch.txt")
  download "$url/$asset" "$(awk -v asset="$asset" '$2 == asset { print $1 }' <<<"$sums")" "$k3s"
}

install_unit() {
  put "$unit" 644 <<EOF
[Unit]
Description=k3s agent (kpssh)
Wants=network-online.target
After=network-online.target
ConditionPathExists=$config
StartLimitIntervalSec=0

[Service]
Type=notify
EnvironmentFile=-/etc/default/k3s-agent
ExecStartPre=-modprobe -qa overlay br_netfilter
ExecStart=$k3s agent
Restart=always
RestartSec=5
TimeoutStartSec=infinity
Delegate=yes
KillMode=process
LimitNOFILE=1048576
LimitNPROC=infinity
TasksMax=infinity

[Install]
WantedBy=multi-user.target
EOF
  systemctl daemon-reload
}

umask 022
refuse_other_k3s
install_k3s
# A unit from k3s's installer names a server and a token of its own, which would outrank ours.
if [[ -e $unit && ! -e $unit.before-kpssh ]] && ! grep -qF '(kpssh)' "$unit"; then
  systemctl -q disable k3s-agent
  mv "$unit" "$unit.before-kpssh"
fi
install_unit

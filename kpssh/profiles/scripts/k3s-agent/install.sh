#!/usr/bin/env bash
# kpssh-phase: install
# kpssh-free: KPSSH_VAR_k3sVersion
# Installs a checksummed k3s and its unit, neither enabled nor started. k3s's own installer is not used:
# it has no checksum, and the k3s-killall.sh that it writes also stops servers and WireGuard links.
#   k3sVersion  A release such as v1.34.1+k3s1, no newer than the servers'.
#   releaseURL  A mirror of k3s's releases.
set -euo pipefail
source ../k3s-agent/host.sh
source ../k3s-agent/release.sh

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
get_k3s download
# A unit from k3s's installer names a server and a token of its own, which would outrank ours.
if [[ -e $unit && ! -e $unit.before-kpssh ]] && ! grep -qF '(kpssh)' "$unit"; then
  systemctl -q disable k3s-agent
  mv "$unit" "$unit.before-kpssh"
fi
install_unit

#!/usr/bin/env bash
# kpssh-phase: suspend
set -euo pipefail

if ! grep -qsw mem /sys/power/state; then
  echo "this host's kernel cannot suspend to RAM; set spec.power.sleep to halt" >&2
  exit 1
fi
if [[ $(systemctl is-enabled suspend.target sleep.target 2>&1 || true) == *masked* ]]; then
  echo 'suspend is turned off here; run: systemctl unmask suspend.target sleep.target' >&2
  exit 1
fi
# The delay lets this session report success before sshd goes away.
systemd-run --quiet --collect --on-active=1 --timer-property=AccuracySec=100ms systemctl suspend

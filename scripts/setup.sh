#!/bin/bash
# Usage: scripts/setup.sh setup|demo|test|matrix|lint
# Installs what that make target needs and this machine lacks, and says what it installs. It never
# uses sudo: without root, system packages are skipped and the lab's hosts are simulated.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${1:?usage: scripts/setup.sh setup|demo|test|matrix|lint}
PATH=$PATH:/usr/sbin:/sbin

# Each entry is COMMAND_OR_FILE:PACKAGE.
for_python=(/etc/ssl/certs/ca-certificates.crt:ca-certificates)
for_lab=(
  ip:iproute2 nsenter:util-linux ssh:openssh-client mmdebstrap:mmdebstrap
  /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
)
for_tests=(
  sshd:openssh-server snmpd:snmpd buildah:buildah chromium:chromium promtool:prometheus
  curl:curl ps:procps busybox:busybox git:git sudo:sudo mosquitto:mosquitto ipmi_sim:openipmi
)
declare -A services=(
  [openssh-server]="ssh.socket ssh.service" [snmpd]=snmpd.service [prometheus]=prometheus.service
  [mosquitto]=mosquitto.service [openipmi]=openipmi.service
)

can_install() { ((EUID == 0)) && command -v apt-get >/dev/null; }

update_lists() {
  [[ -n ${updated:-} ]] || apt-get -qq update || true # one broken source must not hide the good ones
  updated=yes
}

available() { [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]; }

# Debian starts a server as it installs it. The tests start their own, so none may be left running.
install_packages() (
  echo "Installing with apt: $*"
  if [[ ! -e /usr/sbin/policy-rc.d ]]; then
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod 755 /usr/sbin/policy-rc.d
  fi
  DEBIAN_FRONTEND=noninteractive apt-get -qqy -o DPkg::Lock::Timeout=300 --no-install-recommends install "$@" >/dev/null
  for package; do
    for unit in ${services[$package]:-}; do
      systemctl -q disable "$unit" 2>/dev/null || true
      systemctl -q stop "$unit" 2>/dev/null || true
    done
  done
)

ensure() {
  local need package missing=() wanted=()
  for need; do
    [[ ${need%:*} == /* && -e ${need%:*} ]] || command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
  done
  ((${#missing[@]})) || return 0
  if ! can_install; then
    echo "Skipped, because installing needs root and apt: ${missing[*]}"
    return
  fi
  update_lists
  for package in "${missing[@]}"; do
    if available "$package"; then wanted+=("$package"); else echo "Skipped, because apt has none: $package"; fi
  done
  ((${#wanted[@]} == 0)) || install_packages "${wanted[@]}"
}

find_python() {
  for python in python3 python3.{14,13,12,11}; do
    ! "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || return 0
  done
  return 1
}

make_venv() {
  if ! find_python && can_install; then
    update_lists
    install_packages python3-venv
    find_python || ! available python3.11-venv || install_packages python3.11-venv
  fi
  if ! find_python; then
    echo "kpssh needs Python 3.11 or later with venv. On Debian or Ubuntu: sudo apt-get install python3-venv" >&2
    exit 1
  fi
  "$python" -m venv .venv
}

ensure "${for_python[@]}"
if [[ ! -x .venv/bin/kpssh ]] || ! cmp -s pyproject.toml .venv/installed.toml; then
  [[ -x .venv/bin/pip ]] || make_venv
  echo "Installing into .venv: kpssh, its libraries and its development tools"
  .venv/bin/pip install -q --disable-pip-version-check -c constraints.txt -e '.[lab,dev]'
  cp pyproject.toml .venv/installed.toml
fi
if [[ $target == lint ]]; then
  ensure shellcheck:shellcheck
  exit
fi

if ((EUID == 0)); then
  ensure "${for_lab[@]}"
else
  echo "Skipped, because they need root: real lab hosts, and the tests that use them. Hosts will be simulated."
fi
if [[ $target == matrix ]]; then
  ensure qemu-system-x86_64:qemu-system-x86 mkfs.ext4:e2fsprogs
elif [[ $target == test ]]; then
  ensure "${for_tests[@]}"
  # The tests start hundreds of processes, and under PYTHONDONTWRITEBYTECODE each would compile kpssh anew.
  .venv/bin/python -m compileall -q kpssh tests/support
  .venv/bin/python -m kpssh.lab.prefetch # here, or a test would spend its time limit on it in silence
fi

#!/usr/bin/env bash
# kpssh-phase: maintain
# Applies the distribution's updates. The kubelet and the container runtime keep their versions.
set -euo pipefail

kept=(
  'kube*' 'k3s*' 'rke2*' 'k0s*' cri-tools containernetworking-plugins
  'containerd*' 'cri-o*' 'cri-docker*' runc crun 'docker-ce*' docker.io 'moby-*'
)

# A host that has just woken may not have its whole network yet. Status 75 tells kpssh that nothing has changed.
refresh() { "$@" || { sleep 10 && "$@"; } || exit 75; }

with_apt() {
  local kernels options=(-qy -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 -o APT::Keep-Downloaded-Packages=false
    -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold)
  export DEBIAN_FRONTEND=noninteractive
  # A hold would outlive a crash of this script. A pin in a file that only this run reads does not.
  printf 'Package: %s\nPin: release a=now\nPin-Priority: 9999\n\n' "${kept[*]}" >/run/kpssh/preferences
  [[ ! -e /etc/apt/preferences ]] || cat /etc/apt/preferences >>/run/kpssh/preferences
  options+=(-o Dir::Etc::Preferences=/run/kpssh/preferences)
  [[ -z $(dpkg --audit; ls /var/lib/dpkg/updates) ]] || dpkg --force-confdef --force-confold --configure -a
  refresh apt-get -qq -o APT::Update::Error-Mode=any update
  apt-get "${options[@]}" --with-new-pkgs upgrade
  # Old kernels would fill /boot. apt never offers the one that runs, or the newest.
  mapfile -t kernels < <(apt-get -s autoremove | awk '/^Remv linux-(image|modules|headers)-/ { print $2 }')
  ((${#kernels[@]} == 0)) || apt-get "${options[@]}" remove "${kernels[@]}"
}

with_dnf() {
  refresh dnf -qy --refresh makecache
  dnf -qy "${kept[@]/#/--exclude=}" upgrade
  ! dnf needs-restarting --help >/dev/null 2>&1 || dnf -q needs-restarting -r || touch /run/reboot-required
}

# Not every system asks for a reboot after a new kernel or driver, but each rebuilds this index.
has_new_modules() {
  local up index
  read -r up _ </proc/uptime
  for index in /lib/modules/*/modules.dep; do
    [[ ! -e $index ]] || (($(stat -c %Z "$index") < $(date +%s) - ${up%.*})) || return 0
  done
  return 1
}

umask 022
# dpkg says on its standard output why a package failed, and kpssh reports the end of standard error.
exec >&2
if command -v apt-get >/dev/null; then
  with_apt
elif command -v dnf >/dev/null; then
  with_dnf
else
  echo "this host has neither apt-get nor dnf: give its profile a maintain script of your own"
  exit 75
fi
! has_new_modules || touch /run/reboot-required
sync

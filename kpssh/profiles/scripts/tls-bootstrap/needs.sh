# shellcheck shell=bash disable=SC2034
# What a kubelet needs of its host. ROOT is empty outside tests.
source ../common/checks.sh

# find_resolv ROOT. Sets `resolv` to a file for pods, which cannot reach a nameserver on the host's loopback.
find_resolv() {
  local others loopback='^[[:space:]]*nameserver[[:space:]]+(127\.|::1([[:space:]]|$))'
  resolv=/etc/resolv.conf
  grep -qsE "$loopback" "$1$resolv" || return 0
  # Where the user, systemd-resolved, NetworkManager and Debian's dnsmasq keep the upstream servers.
  for resolv in /etc/kubernetes/resolv.conf /run/systemd/resolve/resolv.conf \
    /run/NetworkManager/no-stub-resolv.conf /run/dnsmasq/resolv.conf; do
    ! grep -qs '^nameserver' "$1$resolv" || grep -qE "$loopback" "$1$resolv" || return 0
  done
  resolv=/etc/kpssh/resolv.conf
  if others=$(grep -vE "$loopback" "$1/etc/resolv.conf") && grep -q '^nameserver' <<<"$others"; then
    put "$1$resolv" 644 <<<"$others"
    return
  fi
  unfit "this host's nameserver is on loopback, which pods cannot reach: name another in /etc/kubernetes/resolv.conf"
}

# check_cgroups ROOT KUBELET_VERSION
check_cgroups() {
  local minor=${2#v1.}
  ((${minor%%.*} >= 35)) || return 0
  [[ -e $1/sys/fs/cgroup/cgroup.controllers ]] || grep -qrsE 'failCgroupV1"?: *false' "$1/etc/kubernetes/kubelet.conf.d" ||
    unfit "kubelet $2 refuses cgroup v1: add systemd.unified_cgroup_hierarchy=1 to the kernel command line, and reboot"
}

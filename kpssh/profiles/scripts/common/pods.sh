# shellcheck shell=bash
source ../common/containers.sh
source ../common/packet_rules.sh

# A damaged host fails some steps. The others still run, and `check_left` then fails the phase.
unfinished=()
attempt() { "$@" || unfinished+=("\`$*\`"); }
check_left() { ((!${#unfinished[@]})) || die "all else is done, but these failed: ${unfinished[*]}"; }

# With -c, umount does not look into a mount that hangs. BusyBox lacks that option.
detach() { umount -cl "$1" 2>/dev/null || umount -l "$1"; }

# Only unmounts. The next kubelet deletes the directories, and knows which of them hold someone's data.
unmount_volumes() {
  local folder target
  for folder in /var/lib/kubelet/{pods,plugins}; do
    [[ -d $folder ]] || continue
    folder=$(readlink -f "$folder") # it may be on another disk
    while read -r target; do
      printf -v target %b "$target"
      [[ $target != "$folder"/* ]] || attempt detach "$target"
    done < <(findmnt -rno TARGET | sort -r)
  done
}

# Devices that hold one of this host's addresses, or that the way back to an SSH client goes through.
devices_in_use() {
  local address
  for address in "${KPSSH_HOST_ADDRESS:-}" "${KPSSH_NODE_ADDRESS:-}"; do
    [[ -z $address ]] || ip -o address show to "$address" 2>/dev/null || true # it may be a DNS name
  done
  while read -r _ _ _ address _; do
    address=${address%:*}
    address=${address//[][]/}
    ip -o route get "${address#::ffff:}" 2>/dev/null || true
  done < <(ss -Htnp state established | grep -E '"(sshd|dropbear)')
}

# The next Node gets another pod subnet, which a device with the old one would refuse. WireGuard devices
# such as cilium_wg0 are never on the list: they can carry this very connection with no route to show it.
delete_pod_devices() {
  local device in_use
  in_use=$(devices_in_use)
  for device in cni0 kube-bridge kube-ipvs0 flannel.1 flannel-v6.1 vxlan.calico cilium_{host,vxlan,geneve}; do
    [[ ! -e /sys/class/net/$device || $in_use == *" $device "* ]] || attempt ip link delete "$device"
  done
}

# remove PATH... leaves whatever is mounted there or below. `rm --one-file-system` would empty a bind mount.
remove() (
  shopt -s dotglob nullglob
  mounts=$(findmnt -rno TARGET) || exit
  printf -v mounts '\n%b\n' "$mounts"
  for each; do
    if [[ -L $each || ! -d $each ]]; then
      rm -f "$each"
    elif [[ $mounts == *$'\n'"$(readlink -f "$each")"$'\n'* ]]; then
      echo "warning: $each stays, because it is a mount point" >&2
    elif [[ $mounts == *$'\n'"$(readlink -f "$each")"/* ]]; then
      remove "$each"/*
    else
      rm -rf "$each"
    fi || exit
  done
)

end_pods() {
  local sandboxes
  sandboxes=$(sandbox_ids)
  (stop_containers) || unfinished+=("stopping the containers")
  unmount_volumes
  delete_pod_devices
  delete_packet_rules "$sandboxes"
  attempt remove /run/flannel /var/lib/cni/networks/cbr0 # the old subnet, and its leases
}

# Disables first, so that a power cut between the two cannot bring the unit back.
retire() {
  [[ $(systemctl show -p LoadState "$1") != *=not-found ]] || return 0
  attempt systemctl -q --no-reload disable "$1"
  systemctl stop "$1"
  systemctl reset-failed "$1" 2>/dev/null || true
}

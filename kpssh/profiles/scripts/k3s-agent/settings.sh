# shellcheck shell=bash
# What the host's own k3s settings and its network mean for the agent. ROOT is empty outside tests.
source ../common/checks.sh

# own_setting ROOT KEY prints the value in the host's own files, of which the last one wins.
own_setting() {
  local file
  for file in "$1"/etc/rancher/k3s/config.yaml{,.d/*.yaml,.d/*.yml}; do
    [[ ! -f $file || $file == */90-kpssh.yaml ]] || grep -E "^$2:" "$file" || true
  done | tail -n 1 | sed -E "s/^$2: *//; s/( +#.*)?[[:space:]]*$//; s/^[\"'](.*)[\"']$/\1/"
}

# data_directory ROOT
data_directory() {
  local found
  found=$(own_setting "$1" data-dir)
  [[ -n $found || ! -f $1/etc/default/k3s-agent ]] ||
    found=$(sed -nE "s/^K3S_DATA_DIR=[\"']?([^\"']*).*/\1/p" "$1/etc/default/k3s-agent" | tail -n 1)
  [[ $found == /* ]] || found=/var/lib/rancher/k3s
  echo "${found%/}"
}

# first_address -4|-6 DEVICE, leaving out those that are made to be replaced.
first_address() {
  ip "$1" -o address show dev "$2" scope global |
    awk '!/temporary|deprecated|dadfailed/ && !seen++ { sub("/.*", "", $4); print $4 }'
}

# network_settings ROOT prints the settings that put the Node and flannel on the node's address.
# Left alone, k3s takes both address families from the default route's device, as a dual-stack cluster needs.
network_settings() {
  local address device usual other own=-4 second=-6
  address=$(node_ip)
  [[ -n $address ]] || return 0
  [[ $address != *:* ]] || own=-6 second=-4
  device=$(ip -o address show to "$address" | awk '!seen++ { print $2 }')
  usual=$(ip "$own" route show default | awk '!seen++ { sub(/.* dev /, ""); print $1 }')
  if [[ -z $(own_setting "$1" flannel-iface) && -n $device ]]; then
    if [[ $device != "$usual" ]]; then
      printf 'flannel-iface: "%s"\n' "$device"
    elif [[ $own == -4 && $address == "$(first_address -4 "$device")" && -z $(own_setting "$1" node-ip) ]]; then
      return 0
    fi
  fi
  other=$([[ -z $device ]] || first_address "$second" "$device")
  printf 'node-ip: "%s"\n' "$address${other:+,$other}"
}

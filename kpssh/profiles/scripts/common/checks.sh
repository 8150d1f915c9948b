# shellcheck shell=bash
# The secure_path of sudo on RHEL lacks these, where containerd's own release goes.
PATH+=:/usr/local/sbin:/usr/local/bin

die() {
  printf '%s\n' "$*" >&2
  exit 1
}

# For a fault that lasts until someone mends the host. kpssh then does not try again by itself.
unfit() {
  printf '%s\n' "$*" >&2
  exit 78
}

# expect VARIABLE PATTERN HINT. Values end up in unit files, YAML and flags, where a stray quote or space
# would mean something. The message never shows the value, which may be a secret.
expect() {
  local LC_ALL=C what=${1/#KPSSH_VAR_/the var }
  [[ ${!1:-} =~ ^($2)$ ]] || die "$what must be $3"
}

expect_node_values() {
  local name
  for name in KPSSH_{CLUSTER_ENDPOINT,NODE_NAME,PROVIDER_ID,NODE_ADDRESS,NODE_LABELS,TAINTS}; do
    expect "$name" '[][A-Za-z0-9._:/=,-]*' 'free of spaces, quotes and the like'
  done
  for name in KPSSH_{ALLOCATABLE_CPU,ALLOCATABLE_MEMORY,MAX_PODS}; do
    expect "$name" '(0|[1-9][0-9]*)?' 'a whole number'
  done
}

# Prints nothing for a host that is reached by a DNS name, or through NAT or a tunnel. The kubelet then picks
# an address itself.
node_ip() {
  local address=${KPSSH_NODE_ADDRESS:-} found
  [[ $address =~ ^[0-9.]+$|: ]] || return 0
  if [[ $address == "${KPSSH_HOST_ADDRESS:-}" ]] && found=$(ip -o address show scope global to "$address" 2>/dev/null); then
    [[ -n $found ]] || return 0
  fi
  echo "$address"
}

# refuse_units UNIT...
refuse_units() {
  [[ -d /run/systemd/system ]] || unfit "this profile needs systemd"
  ! systemctl -q is-active "$@" || die "a kubelet that kpssh did not start runs on this host: stop it first"
}

# put FILE MODE, from standard input. A power cut leaves the old content or the new, never half.
put() {
  mkdir -p "${1%/*}"
  (umask 077 && cat >"$1.new")
  chmod "$2" "$1.new"
  sync "$1.new"
  mv "$1.new" "$1"
}

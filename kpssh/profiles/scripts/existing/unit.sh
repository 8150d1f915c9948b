# shellcheck shell=bash
die() {
  printf '%s\n' "$*" >&2
  exit 1
}

# Sets `worker_unit` to the unit that runs this worker's kubelet at every boot.
find_worker_unit() {
  local units='kubelet k3s-agent rke2-agent k0sworker' unit found=()
  for unit in $units; do
    ! systemctl -q is-enabled "$unit" 2>/dev/null || found+=("$unit")
  done
  ((${#found[@]} == 1)) || die "exactly one of these units must be enabled: $units"
  # shellcheck disable=SC2034 # the scripts that source this file read it
  worker_unit=${found[0]}
}

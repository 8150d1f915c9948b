# shellcheck shell=bash
# Under either cgroup driver, on cgroup v2 or v1. A cluster nested in a container lies deeper, and is safe.
pod_processes() {
  find /sys/fs/cgroup{,/pids}/kubepods{,.slice} -name cgroup.procs -exec grep -h '^[1-9]' {} + 2>/dev/null || true
}

pods_run() { [[ -n $(pod_processes) ]]; }

# wait_while TENTHS_OF_A_SECOND COMMAND...
wait_while() {
  local tries
  for ((tries = $1 * 2; tries > 0; tries--)); do
    "${@:2}" || return 0
    sleep 0.05
  done
}

# shims pgrep|pkill, for the containerd at `runtime_socket`.
shims() { "$@" -f "^[^ ]*containerd-shim[^ ]* -namespace k8s.io .*-address ${runtime_socket:?}" >/dev/null; }

# Containers outlive both the kubelet and containerd, and would stall the next shutdown for 90 seconds.
stop_containers() {
  local signal
  for signal in TERM KILL KILL; do
    pod_processes | xargs -r kill -s "$signal" 2>/dev/null || true # some have just ended
    wait_while 50 pods_run
  done
  ! pods_run || die "some containers survive SIGKILL, probably on a hung mount: reboot this host"
  wait_while 10 shims pgrep # a running containerd tidies up after them
  shims pkill -KILL || true
}

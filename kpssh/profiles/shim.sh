#!/bin/sh
# The kpssh shim: the only command that a locked-down kpssh login may run.
#
# It reads an envelope on stdin, and prints facts about this host, keeps its CPUs busy for a few
# seconds, or runs a script whose signature /etc/kpssh/allowed_signers vouches for (principal and
# namespace "kpssh"). After the line "kpssh-probes: 1" instead, it prints the facts for each further line.
#
# Exit codes: 1 internal, 2 signature or binding, 3 parameter, 4 envelope, 5 unknown phase,
# 6 stale epoch, 7 timeout, 8 an earlier phase is still running, 10 the script failed.
#
# Two settings come from the host's own environment (sudo passes them only with env_keep):
#   KPSSH_ALLOWED_SIGNERS  another allowed-signers file
#   KPSSH_HOST_ROOT        a prefix for /run, /var/lib and what the probe reads of devices and processes
#
# Raw execution sends the sections "common", "probe", "load" and "phase" of this file to bash,
# without their comment lines. They must work under both shells.

# --- common ---
set -u
LC_ALL=C
root=${KPSSH_HOST_ROOT:-}

fail() {
  printf 'kpssh: %s\n' "$2" >&2
  exit "$1"
}

# --- probe ---
kubelet_units='kubelet k3s k3s-agent rke2-agent rke2-server k0sworker k0scontroller microshift snap.microk8s.daemon-kubelite snap.microk8s.daemon-kubelet snap.k8s.kubelet snap.kubelet.daemon snap.kubelet-eks.daemon'

# Sets `state` to the kubelet unit's and `logind` to systemd-logind's, and adds a line to `extra` for
# each kubelet that is there.
find_kubelets() {
  state=inactive logind=inactive id='' active='' enabled='' pid=0
  # shellcheck disable=SC2086
  units=$(systemctl show -p Id,ActiveState,UnitFileState,MainPID $kubelet_units systemd-logind 2>/dev/null) ||
    [ ! -d "$root/run/systemd/system" ] || fail 1 'systemd does not say whether a kubelet runs'
  while IFS='=' read -r key value; do
    case $key in
      Id) id=${value%.service} ;;
      ActiveState) active=$value ;;
      UnitFileState) enabled=$value ;;
      MainPID) pid=$value ;;
      '')
        [ "$id" != kubelet ] || state=$active
        [ "$id" != systemd-logind ] || logind=$active id='' active=''
        case $active in '' | inactive | failed) ;; *) find_server ;; esac
        [ -z "$id" ] || extra="$extra unit=$id,$active,$enabled"
        id='' active='' enabled='' pid=0
        ;;
    esac
  done <<END
$units

END
}

find_server() {
  # The kubeconfig of a k3s or rke2 agent names a local balancer, so ask the balancer first.
  case $id in
    k3s* | rke2*)
      file=$root/etc/rancher/${id%-*}/config.yaml
      agent=$(sed -nE 's#^data-dir: *["'\'']?(/[^ "'\'']*).*#\1#p' "$file" "$file.d"/*.yaml 2>/dev/null | tail -n 1)
      agent=$root${agent:-/var/lib/rancher/${id%-*}}/agent
      set -- "$agent/etc/$id-load-balancer.json" "$agent/kubelet.kubeconfig"
      ;;
    *)
      flags=$(tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline")
      set --
      for flag in --kubeconfig --bootstrap-kubeconfig; do
        case $flags in *" $flag"[=\ ]*) value=${flags##*" $flag"[= ]} && set -- "$@" "${value%% *}" ;; esac
      done
      ;;
  esac
  value=$(sed -nE 's#(^|.*[ {,"])(server|ServerURL)"?: *["'\'']?(https?://[^ ,}"'\'']+).*#\3#p' \
    "$@" /dev/null 2>/dev/null)
  value=${value%%[[:space:]]*}
  [ -z "$value" ] || extra="$extra kubelet_server=$value"
}

# Sets `value` to the first line of a file, or to nothing.
first_line() {
  value=''
  [ ! -r "$1" ] || read -r value <"$1" || :
}

# Sets `value` to the address at which this connection came in. sudo drops SSH_CONNECTION from our
# environment, but the processes above us still have it.
find_own_address() {
  value=${SSH_CONNECTION:-} pid=$PPID
  while [ -z "$value" ] && [ "${pid:-0}" -gt 1 ]; do
    value=$(tr '\0' '\n' <"/proc/$pid/environ" | sed -n 's/^SSH_CONNECTION=//p')
    read -r key <"/proc/$pid/stat" || break
    key=${key##*) ? } && pid=${key%% *}
  done
  value=${value#* * } && value=${value%%[% ]*}
}

# Prints the interface $1 and those below it, as a bridge, a bond or a VLAN has them.
print_lower() {
  echo "via=$1"
  for lower in "$net/$1"/lower_*; do
    # A guest's tap or veth has nothing below it.
    for file in "$lower/device" "$lower"/lower_*; do
      [ ! -e "$file" ] || { print_lower "${lower##*/lower_}"; break; }
    done
  done
}

# Prints the permanent address of the interface $1, unless the kernel made one up at this boot.
print_nic() {
  first_line "$net/$1/type" && [ "$value" = 1 ] || return 0
  first_line "$net/$1/addr_assign_type" && assigned=$value
  first_line "$net/$1/address" && mac=$value
  if [ "$assigned" != 0 ]; then
    value=$(ip -o link show dev "$1")
    case $value in
      *' permaddr '*) mac=${value#* permaddr } && mac=${mac%%[!0-9a-f:]*} ;;
      *)
        [ "$assigned" != 1 ] || return 0
        first_line "$net/$1/bonding_slave/perm_hwaddr" && mac=${value:-$mac}
        ;;
    esac
  fi
  echo "$2=$1,$mac"
}

is_wired() {
  first_line "$net/$1/type"
  [ "$value" = 1 ] && [ ! -e "$net/$1/tun_flags" ] && [ ! -e "$net/$1/phy80211" ]
}

print_identity() {
  net=$root/sys/class/net nic=''
  file=$root/sys/firmware/devicetree/base/serial-number
  [ ! -r "$file" ] || printf 'chip_serial=%s\n' "$(tr -d '\0' <"$file")"
  for key in board_serial product_serial product_uuid; do
    first_line "$root/sys/class/dmi/id/$key" && printf '%s=%s\n' "$key" "$value"
  done
  for file in "$net"/*/device; do
    file=${file%/device}
    [ ! -e "$file/device" ] || [ -e "$file/device/physfn" ] || print_nic "${file##*/}" nic
  done
  find_own_address
  [ -z "$value" ] || nic=$(ip -o addr show to "$value")
  nic=${nic#*: } && nic=${nic%%[@ ]*}
  [ -z "$nic" ] || print_lower "$nic"
  if is_wired "$nic"; then
    # A container has only a veth. A bridge may take its address from a port that comes and goes.
    [ -e "$net/$nic/device" ] || [ -e "$net/$nic/bridge" ] || print_nic "$nic" virtual_nic
  else
    # A switch never sees the address of a tunnel, and sees a wireless one on the access point's port.
    nic=$(ip -o route show default) && nic=${nic#* dev } && nic=${nic%% *}
    is_wired "$nic" || return 0
  fi
  first_line "$net/$nic/address" && echo "link_mac=$value"
}

# The cards that can tell, and that a magic packet would not wake.
print_unarmed() {
  command -v ethtool >/dev/null || return 0
  for file in "$net"/*/device; do
    file=${file%/device}
    case $(ethtool "${file##*/}" 2>/dev/null | awk '$1 == "Wake-on:" { print $2 }') in
      '' | *g*) ;;
      *) first_line "$file/address" && echo "unarmed=$value" ;;
    esac
  done
}

print_uptime() {
  read -r value </proc/1/stat && read -r now _ </proc/uptime || return 0
  # shellcheck disable=SC2086
  set -- ${value##*) }
  echo "uptime_cs=$((${now%.*} * 100 + 1${now#*.} - 100 - ${20}))"
}

# A line for each login with a terminal or a seat: user, terminal, first process, session, service.
# Our own connections have neither. A greeter is not of the class `user`. A pane of tmux, which
# utmp also lists, counts by what runs in it.
list_logins() {
  {
    for file in "$root"/run/systemd/sessions/*[0-9]; do [ ! -f "$file" ] || { cat "$file" && echo "ID=${file##*/}"; }; done
    [ ! -e "$root/run/utmp" ] || who -u "$root/run/utmp" | sed 's/^/UTMP /'
  } | awk '
    /^UTMP .*\(tmux\(/ { next }
    /^UTMP / {
      sub(/ *\(.*/, "")
      if ($3 ~ /^(pts\/|tty|hvc|seat|console|:[0-9])/ && !($3 in known)) print $2, $3, $NF, "-", "-"
      next
    }
    { key = $0; sub(/=.*/, "", key); s[key] = substr($0, length(key) + 2) }
    key == "ID" {
      place = s["TTY"] != "" ? s["TTY"] : s["SEAT"] != "" ? s["SEAT"] : s["DISPLAY"]
      if (place != "" && s["CLASS"] ~ /^user/ && s["STATE"] != "closing" && !(place in told)) {
        print s["USER"] != "" ? s["USER"] : "someone", place, s["LEADER"] + 0, s["ID"], s["SERVICE"]
        told[place]
      }
      if (s["STATE"] != "closing") { known[s["TTY"]]; known[s["SEAT"]]; known[s["DISPLAY"]]; known["tty" s["VTNR"]] }
      split("", s)
    }'
}

is_autologin() {
  case $1 in pts/*) return 1 ;; esac
  case $(tr '\0' ' ' <"$root/proc/$2/cmdline") in *login*' -f '*) return 0 ;; esac
  # The login of util-linux overwrites its arguments.
  systemctl show -p ExecStart "getty@$1.service" "serial-getty@$1.service" | grep -qE ' (--autologin|-a)[ =]'
}

# A terminal's owner is set at login, and its access time moves when someone types.
is_untouched_console() {
  value=$(stat -c '%X %Z' "$root/dev/$1") && [ "${value% *}" -le "${value#* }" ] &&
    case $processes in *"parent $2 "*) false ;; esac
}

# Not every desktop reports that it is idle, but one with no keyboard, mouse or VNC viewer is.
is_untouched_desktop() {
  ! grep -qsE ':170[CD] [0-9A-F]+:[0-9A-F]+ 01 ' "$root/proc/net/tcp" "$root/proc/net/tcp6" || return 1
  ! grep -qsE '^H:.*(mouse|leds)' "$root/proc/bus/input/devices" ||
    [ "$(timeout 2 loginctl show-session -p IdleHint "$1")" = IdleHint=yes ]
}

print_logins() {
  list_logins | while read -r user place leader session service; do
    case $service in
      *autologin*) ! is_untouched_desktop "$session" || continue ;;
      *) ! { is_autologin "$place" "$leader" && is_untouched_console "$place" "$leader"; } || continue ;;
    esac
    printf 'login=%s %s\n' "$place" "$user"
  done
}

# A line for each process of interest: why it is, its pid, its terminal and its name. Those of a
# running phase are left out. `parent` marks a login below which more than a shell runs.
list_processes() {
  value=''
  [ -e "$root/run/kpssh/phase/status" ] || first_line "$root/run/kpssh/phase/pid"
  read -r now _ </proc/uptime
  cat "$root"/proc/[0-9]*/stat | awk -v phase="$value" -v now="$now" -v locks=" $1 " '
    { pid = $1; name = $0; sub(/^[^(]*\(/, "", name); sub(/\) [^)]*$/, "", name); sub(/.*\) /, "")
      if ($1 != "Z") { names[pid] = name; parent[pid] = $2; tty[pid] = $5; age[pid] = now - $20 / 100 } }
    END {
      for (pid in names) {
        name = names[pid]; above = parent[pid] in names ? names[parent[pid]] : ""
        idle = name ~ /^((ba|da|a|z|k|c|tc|fi)?sh|login|su|sudo|agetty|\(sd-pam\)|tmux.*|screen|gitstatusd.*)$/
        depth = 0
        for (up = pid; up in names && up != phase && depth++ < 64; up = parent[up])
          if (names[up] == "login" && (!idle || depth > 2)) print "parent", up, "-"
        if (up == phase) continue
        major = int(tty[pid] / 256) % 4096
        if (index(locks, " " pid " ") ||
            name ~ /^(dpkg|apt|apt-get|aptitude|rpm|dnf|dnf-3|dnf5|dnf-automatic|yum|zypper|pacman|apk)$/)
          print "packages", pid, "-", name
        else if (name == "kpssh-exec" && above != name)
          print "exec", pid, "-", name
        else if (major == 136 && !idle)
          print "job", pid, "pts/" (tty[pid] % 256 + int(tty[pid] / 1048576) * 256), name
        else if (!tty[pid] && above ~ /^(sshd|dropbear)/ && name !~ /^(sshd|dropbear|\(sd-pam)/ && age[pid] >= 10)
          print "command", pid, "-", name
      }
    }'
}

# The processes that hold a lock of a package database. A daemon holds one only while it installs.
list_lock_holders() {
  set -- "$root/var/lib/dpkg/lock-frontend" "$root/var/lib/dpkg/lock" "$root/var/lib/rpm/.rpm.lock" \
    "$root/usr/lib/sysimage/rpm/.rpm.lock" "$root/lib/apk/db/lock"
  inodes=$(stat -L -c ':%i:' "$@")
  while read -r _ _ _ _ pid key _; do
    case $inodes in *":${key##*:}:"*) ;; *) continue ;; esac
    # Another file system may have the same inode number.
    for open in "/proc/$pid"/fd/*; do
      # shellcheck disable=SC3013
      for file; do [ ! "$open" -ef "$file" ] || printf '%s ' "$pid"; done
    done
  done </proc/locks
}

print_processes() {
  count=0
  printf '%s\n' "$processes" | while read -r key pid place name; do
    [ "$key" != parent ] || continue
    # What runs in a container has another root, and is a pod's business.
    # shellcheck disable=SC3013
    [ "$root/proc/$pid/root" -ef "$root/" ] || continue
    if [ "$key" = command ]; then
      case $(tr '\0' ' ' <"$root/proc/$pid/cmdline") in '' | *'bash -s ' | *kpssh-shim*) continue ;; esac
      case $0 in /*) ! grep -qaF "$0" "$root/proc/$pid/cmdline" || continue ;; esac
    fi
    printf '%s=%s %s %s\n' "$key" "$place" "$(stat -L -c %U "$root/proc/$pid" || echo someone)" "$name"
    count=$((count + 1))
    [ "$count" -lt 16 ] || break
  done
}

print_work() {
  processes=$(list_processes "$(list_lock_holders)") || return 1
  print_logins
  print_processes
  for key in install maintain; do
    if [ -p "$root/run/kpssh/phase/$key" ] && [ ! -e "$root/run/kpssh/phase/status" ]; then
      first_line "$root/run/kpssh/phase/pid"
      [ ! -e "$root/proc/$value" ] || echo "phase=$key"
    fi
  done
  case $logind in inactive | failed) return 0 ;; esac
  value=$(timeout 3 busctl call org.freedesktop.login1 /org/freedesktop/login1 \
    org.freedesktop.login1.Manager ListInhibitors) || value=unknown
  printf 'inhibitors=%.16000s\n' "${value:-unknown}"
}

# Prints the certificate that the kubelet renews by itself, without the key that shares its file.
print_certificate() {
  for file in "$root"/var/lib/kubelet/pki/kubelet-client-current.pem "$root"/var/lib/k0s/kubelet/pki/kubelet-client-current.pem; do
    [ -r "$file" ] || continue
    value=''
    while read -r key; do
      case $key in
        '-----BEGIN CERTIFICATE-----') value='certificate=' ;;
        '-----END CERTIFICATE-----') echo "$value" && return ;;
        *) value=${value:+$value$key} ;;
      esac
    done <"$file"
  done
}

has_memory_cgroup() {
  if [ -r /sys/fs/cgroup/cgroup.controllers ]; then
    read -r value </sys/fs/cgroup/cgroup.controllers
    case " $value " in *' memory '*) return 0 ;; esac
  else
    while read -r key _ _ value; do [ "$key $value" != 'memory 1' ] || return 0; done </proc/cgroups
  fi
  return 1
}

# Prints a number that changes with any file that decides who may log in and use sudo.
print_login_stamp() {
  value=$(stat -L -c '%Z + %s + %i +' .ssh/authorized_keys* "$0" "$root"/etc/shadow "$root"/etc/group \
    "$root"/etc/ssh/* "$root"/etc/ssh/*/* "$root"/etc/dropbear/* "$root"/etc/sudoers* "$root"/etc/sudoers.d/* \
    "$root"/etc/kpssh/* "$root"/etc/kpssh/*/*)
  value="$value 0"
  # shellcheck disable=SC2004
  echo "login_stamp=$(($value))"
}

probe() {
  extra='' memory='' cgroup=0 stopping=0 reboot=0
  while read -r key value _; do
    case $key in MemTotal:) memory=$value && break ;; esac
  done </proc/meminfo
  read -r boot </proc/sys/kernel/random/boot_id
  read -r host </proc/sys/kernel/hostname
  find_kubelets
  first_line "$root/var/lib/kpssh/last-phase"
  extra="$extra${value:+ last_phase=$value}"
  ! has_memory_cgroup || cgroup=1
  [ ! -e "$root/run/reboot-required" ] || reboot=1
  [ "$(systemctl is-system-running 2>/dev/null)" != stopping ] || stopping=1
  more=$({ PATH=$PATH:/usr/sbin:/sbin && print_identity; print_unarmed; print_uptime; print_certificate
    print_login_stamp; print_work; } 2>/dev/null) ||
    extra="$extra work=unknown"
  set -f
  # One write, so that it is one packet. `extra` holds a line in each word.
  # shellcheck disable=SC2086
  value=$(printf '%s\n' "$(nproc)" "$memory" "$(uname -m)" "$state" $extra "boot_id=$boot" \
    "hostname=$host" "memory_cgroup=$cgroup" "stopping=$stopping" "reboot_required=$reboot" \
    "disk=$(($(stat -f -c '%b * %S' /var/lib 2>/dev/null || echo 0)))" "clock=$(date +%s)" "$more")
  printf '%s%s\n' "$1" "$value"
}

# Probes once for each line of input, so that sudo logs one session and not one for each probe.
probe_on_request() {
  while read -r _; do
    echo 'kpssh: started' >&2
    (echo && probe '') </dev/null || exit
    echo 'kpssh: probed'
  done
}

# --- load ---
# Keeps every CPU busy for $1 seconds, so that a metering outlet can show whether it feeds this host.
# Each loop ends by itself, whatever becomes of the connection, and gives way to any other work.
load() {
  command -v timeout >/dev/null || fail 1 'this host lacks the program timeout: install it'
  [ "$1" -le 20 ] || set -- 20
  count=$(nproc)
  while [ "$count" -gt 0 ]; do
    timeout "$1" nice -n 19 sh -c 'while :; do :; done' </dev/null >/dev/null 2>&1 &
    count=$((count - 1))
  done
  wait
}

# --- phase ---
# run_phase needs `phase`, `script`, `timeout`, `fence`, `epoch` and the function export_params.
# Parameters are exported only in the script's own process, so none can change what happens here.
# The script and its output pass through FIFOs, so no secret in them touches a disk.

centiseconds() {
  read -r now _ </proc/uptime
  now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# The copy under /run keeps the fence up on a host whose disk is full or read-only.
check_epoch() {
  kept=$root/var/lib/kpssh/epoch-$fence
  for file in "$run/epoch-$fence" "$kept"; do
    last=''
    [ ! -r "$file" ] || read -r last <"$file"
    case $last in '' | *[!0-9]*) continue ;; esac
    [ "$epoch" -ge "$last" ] || fail 6 "epoch $epoch is older than $last, which this host has seen"
  done
  [ "$epoch" != "$last" ] || return 0
  echo "$epoch" >"$run/epoch-$fence"
  # A restore of etcd can make kpssh forget a join, and the probe then reminds it.
  case $phase in join | leave | uninstall)
    { mkdir -p "${kept%/*}" && echo "$phase,$fence,$epoch" >"${kept%/*}/last-phase"; } 2>/dev/null ;;
  esac
  { mkdir -p "${kept%/*}" && echo "$epoch" >"$kept.new" && sync "$kept.new" && mv "$kept.new" "$kept" &&
    sync "${kept%/*}"; } 2>/dev/null
}

# Passes on the end of a stream. The script never writes to the connection itself, so a dropped or
# stalled connection cannot kill or block it. What a daemon writes later is read and thrown away.
relay() {
  exec 8<"$work/$1" 9>&-
  {
    cat <&8 2>/dev/null &
    echo $! >>"$work/relays"
  } | tail -c 65536
  cat <&8 >/dev/null 2>&1 &
}

# The living processes in the session $1 or among the pids $2, and all that descend from them.
family() {
  cat /proc/[0-9]*/stat 2>/dev/null | awk -v session="$1" -v known=" $2 " '
    { pid = $1; sub(/.*\) /, ""); if ($1 == "Z") next
      parent[pid] = $2; if ($4 == session || index(known, " " pid " ")) ours[pid] = 1 }
    END { do { more = 0
               for (pid in parent) if (!(pid in ours) && (parent[pid] in ours)) ours[pid] = more = 1
          } while (more)
          for (pid in ours) printf "%s ", pid }'
}

# shellcheck disable=SC2086
kill_script() {
  read -r session <"$work/pid"
  pids=$(family "$session" "$session")
  kill -TERM $pids
  for turn in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
    pids=$(family "$session" "$pids")
    [ -n "$pids" ] || break
    [ "$turn" -le 10 ] || kill -KILL $pids
    sleep 0.2
  done
}

# The arguments are options for bash.
run_phase() {
  for tool in bash flock setsid timeout mkfifo awk; do
    command -v "$tool" >/dev/null || fail 1 "this host lacks the program $tool: install it"
  done
  run=$root/run/kpssh
  work=$run/phase
  (umask 077 && mkdir -p "$run" && : >>"$run/lock") || fail 1 "cannot write to $run"
  exec 9>>"$run/lock"
  centiseconds && since=$now
  timeout "$timeout" flock 9 || fail 8 'an earlier phase is still running'
  centiseconds && left=$((timeout - (now - since) / 100))
  [ "$left" -gt 0 ] || fail 8 'an earlier phase is still running'
  [ -z "$fence" ] || check_epoch
  { rm -rf "$work" && mkdir -m 700 "$work" && mkfifo "$work/$phase" "$work/out" "$work/err"; } ||
    fail 1 "cannot write to $run"
  echo 'kpssh: started' >&2

  relay out &
  out=$!
  relay err >&2 &
  err=$!
  # Nothing in here holds the lock or the connection, whatever it leaves running.
  {
    (exec 9>&- && printf %s "$script" >"$work/$phase") &
    (exec sleep "$left" 9>&-) &
    timer=$!
    (
      exec 9>&-
      (export_params && exec setsid bash "$@" "$work/$phase") >"$work/out" 2>"$work/err" &
      echo $! >"$work/pid"
      wait $!
      echo $? >"$work/status"
      [ -e "$work/late" ] || kill "$timer"
    ) &
    runner=$!
    if wait "$timer"; then : >"$work/late" && kill_script; else wait "$runner"; fi
    : <>"$work/$phase"
    # A daemon may keep the streams open for good.
    (exec 9>&- && sleep 1 && xargs kill <"$work/relays") &
    timer=$!
    wait "$out" "$err"
    kill "$timer"
  } </dev/null >/dev/null 2>&1

  [ ! -e "$work/late" ] || { echo >&2 && fail 7 'timed out'; }
  read -r status <"$work/status"
  [ "$status" = 0 ] || { echo >&2 && fail 10 "exit status $status"; }
}

# --- verified ---
signers=${KPSSH_ALLOWED_SIGNERS:-/etc/kpssh/allowed_signers}
newline='
'

# $1 is the start of the envelope, which has been read already.
read_envelope() {
  version='' phase='' params='' signature='' script='' fence='' epoch='' timeout=3600 seen=''
  envelope=$1$(head -c 4194305 && echo .)
  [ "${#envelope}" -le 4194305 ] || fail 4 'the envelope is larger than 4 MiB'
  for line in ${envelope%.}; do
    case $line in *:*) name=${line%%:*} ;; *) continue ;; esac
    value=${line#*:}
    value=${value# }
    case $name in
      kpssh-envelope) version=$value ;;
      phase) phase=$value ;;
      params-b64) params=$value ;;
      sig-b64) signature=$value ;;
      script-b64) script=$value ;;
      fence) fence=$value ;;
      epoch) epoch=$value ;;
      timeout) timeout=$value ;;
      *) continue ;;
    esac
    case $seen in *"<$name>"*) fail 4 "the envelope holds $name twice" ;; esac
    seen="$seen<$name>"
  done
  [ "$version" = 1 ] || fail 4 'this login only takes kpssh envelopes, of version 1'
  [ -n "$phase" ] || fail 4 'the envelope names no phase'
  case $fence in *[!A-Za-z0-9._-]*) fail 4 'the fence is not a UID' ;; esac
  [ "${#fence}" -le 128 ] || fail 4 'the fence is not a UID'
  [ -z "$fence$epoch" ] || is_number "$epoch" || fail 4 'the epoch is not a number'
  { is_number "$timeout" && [ "$timeout" != 0 ]; } || fail 4 'the timeout is not a number of seconds'
}

is_number() {
  case $1 in '' | *[!0-9]* | 0?*) return 1 ;; esac
  [ "${#1}" -le 18 ]
}

# Sets `value`. The dot keeps final newlines, which are part of what was signed.
decode() {
  value=$(printf %s "$2" | base64 -d 2>/dev/null && echo .) || fail 4 "$1 is not base64"
  value=${value%.}
}

check_params() {
  for line in $params; do
    case $line in *=*) name=${line%%=*} ;; *) fail 3 'a parameter is not NAME=value' ;; esac
    case $name in
      *[!A-Za-z0-9_]*) fail 3 'the name of a parameter is not an identifier' ;;
      KPSSH_ALLOWED_SIGNERS | KPSSH_HOST_ROOT) fail 3 "parameter $name is a setting of the shim" ;;
      KPSSH_?*) ;;
      *) fail 3 "parameter $name does not begin with KPSSH_" ;;
    esac
  done
}

export_params() {
  IFS=$newline
  set -f
  # shellcheck disable=SC2163
  for line in $params; do export "$line"; done
}

# What is verified is the very variable that is run, so there is nothing to swap in between.
check_signature() {
  [ -r "$signers" ] || fail 2 "cannot read $signers"
  command -v ssh-keygen >/dev/null || fail 1 'this host lacks the program ssh-keygen: install it'
  { printf %s "$script" |
    ssh-keygen -Y verify -f "$signers" -I kpssh -n kpssh -s /proc/self/fd/7 >/dev/null 2>&1; } 7<<END ||
$signature
END
    fail 2 "the script is not signed by a key in $signers"
}

check_binding() {
  value=$(printf '%s\n' "$script" | awk -v phase="$phase" -v now="$(date +%s)" '
    function seconds(t,   y, m, d, zone, n) {
      n = "[0-9][0-9]"
      if (t !~ "^" n n "-" n "-" n "[Tt]" n ":" n ":" n "([.][0-9]+)?([Zz]|[-+]" n ":" n ")$") return -1
      y = substr(t, 1, 4) + 0; m = substr(t, 6, 2) + 0; d = substr(t, 9, 2) + 0
      if (m < 1 || m > 12 || d < 1 || d > 31) return -1
      if (m < 3) { y--; m += 12 }
      d += 365 * y + int(y / 4) - int(y / 100) + int(y / 400) + int((153 * (m - 3) + 2) / 5) - 719469
      n = length(t)
      if (t !~ /[Zz]$/) zone = (substr(t, n - 5, 1) 1) * (substr(t, n - 4, 2) * 3600 + substr(t, n - 1) * 60)
      return d * 86400 + substr(t, 12, 2) * 3600 + substr(t, 15, 2) * 60 + substr(t, 18, 2) - zone
    }
    /^[ \t]*#[ \t]*kpssh-(phase|expires):/ {
      value = $0; sub(/^[^:]*:[ \t]*/, "", value); sub(/[ \t\r]*$/, "", value)
      if ($0 ~ /^[^:]*phase:/) { if (value != phase) why = "is signed for another phase than " phase }
      else if (seconds(value) <= now + 0) why = "has expired, or its expiry is not an RFC 3339 time"
    }
    END { print why }') || fail 1 'cannot read the binding of the script'
  [ -z "$value" ] || fail 2 "the script $value"
}

[ "$(id -u)" = 0 ] || exec sudo -n "$0"

[ ! -t 0 ] || fail 4 'this login only takes kpssh envelopes'
start=$(dd bs=1 count=16 2>/dev/null; echo .)
if [ "$start" = "kpssh-probes: 1$newline." ]; then
  probe_on_request
  exit
fi

set -f
IFS=$newline
read_envelope "${start%.}"
case $phase in
  probe | load | fetch | install | join | leave | maintain | reboot | poweroff | suspend | uninstall) ;;
  *) fail 5 'unknown phase' ;;
esac
if [ "$phase" != probe ] && [ "$phase" != load ]; then
  [ -n "$script" ] || fail 4 'the envelope holds no script'
  decode params-b64 "$params" && params=$value
  decode sig-b64 "$signature" && signature=$value
  decode script-b64 "$script" && script=$value
  check_params
  check_signature
  check_binding
fi
set +f
unset IFS
case $phase in
  probe) probe '' ;;
  load) load "$timeout" ;;
  *) run_phase -- ;;
esac

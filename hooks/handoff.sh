#!/bin/sh
# The hand-off protocol in plain kubectl, ssh and shell. Copy it and make it yours.
#
#   POWER_OFF='...' POWER_ON='...' handoff.sh sleep|wake HOST
#
# POWER_OFF and POWER_ON are shell commands. They get the host's name as $1, and must fail unless the
# outlet has really switched. SSH is how to log in (default: ssh, with your own keys and known_hosts).
# HALT_GRACE, BOOT_TIMEOUT, MIN_OFF_TIME and TIMEOUT are seconds. Running it again does no harm, but a
# `sleep` that died after the halt cannot tell that host from one out of reach: `wake` it first.
#
# `sleep` waits while someone is logged in, a shutdown is inhibited or a package manager runs. `wake` refuses
# a host that a person has parked.
set -eu

mark=karpenter.dklesev.github.io/maintenance
hold=hold.karpenter.dklesev.github.io
kubelet_units='kubelet k3s k3s-agent rke2-agent rke2-server k0sworker k0scontroller microshift snap.microk8s.daemon-kubelite snap.microk8s.daemon-kubelet snap.k8s.kubelet snap.kubelet.daemon snap.kubelet-eks.daemon'
action=${1:-} host=${2:-} ip='' said=''
: "${POWER_OFF:?set it to the command that cuts power}" "${POWER_ON:?set it to the command that restores it}"

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}
# Seconds, by a clock that is never set, where there is one.
now() { cut -d. -f1 /proc/uptime 2>/dev/null || date +%s; }
deadline=$(($(now) + ${TIMEOUT:-1800}))
kube() { kubectl --namespace "${POOL_NAMESPACE:-kpssh-system}" "$@"; }
field() { kube get sshhost "$host" --output "jsonpath=$1"; }
# login COMMAND [OPTION...]
login() {
  line=$1
  shift
  # shellcheck disable=SC2086 # SSH may hold options
  LC_ALL=C ${SSH:-ssh} -o BatchMode=yes -o ConnectTimeout=3 -o ServerAliveInterval=2 -o ControlPath=none \
    "$@" -p "$port" -l "$user" -- "$address" "$line"
}

# await WHAT LONGEST_PAUSE COMMAND...
await() {
  echo "$host: waiting for $1"
  what=$1 longest=$2 pause=1
  shift 2
  until "$@"; do
    [ "$(now)" -lt "$deadline" ] || die "gave up waiting for $what; run this again"
    sleep "$pause"
    pause=$((pause * 2 < longest ? pause * 2 : longest))
  done
}
# A host with `ufw limit ssh` stays locked for as long as it is dialled more often than this.
dial_pause=11

# Sets `marked` to the maintenance annotation, and `others` to the parks that are not the hook's.
read_parks() {
  # shellcheck disable=SC2016 # a Go template
  parks=$(kube get sshhost "$host" --output \
    'go-template={{range $k, $v := .metadata.annotations}}{{printf "%s=%q\n" $k $v}}{{end}}') ||
    die "cannot read who has parked $host"
  marked=$(printf '%s\n' "$parks" | grep "^$mark=") || true
  others=$(printf '%s\n' "$parks" | grep -E "^($mark=|$hold/)" |
    grep -Ev "^($mark=\"hook(\"\$|: )|$hold/webhook=)") || true
}
refuse_if_held() {
  read_parks
  [ -z "$others" ] || die "someone else has parked $host, so its power stays as it is: $others"
}

# One read, so that a failed kubectl is never taken for an empty field.
is_parked() { [ "$(field '{.status.state}/{.status.membership}{.status.maintenance.turn}')" = Maintenance/ ]; }
is_admitted() { field '{.status.state}' | grep -Eqx 'Available|Claimed|InUse'; }
answers() { login true -n 2>/dev/null; }
answers_or_is_late() { answers || [ "$(now)" -ge "$booted_by" ]; }
# A refused connection is a kernel that still runs, and may still be unmounting its disks. A name that does
# not resolve says nothing about the host, and neither does a proxy that cannot be reached.
is_silent() {
  dialled=$(login true -n -v ${ip:+-o "HostName=$ip"} 2>&1) && return 1
  case $dialled in *'Executing proxy'*) return 1 ;; esac
  printf '%s\n' "$dialled" | grep -Eq '^ssh: connect to host .*(timed out|No route to host|Host is down)'
}

# Runs on the host as root, so that the last look and the halt are one step. Exit status 3 means not yet.
halt_script() {
  echo "units='$kubelet_units'"
  cat <<'END'
busy() { echo "$*" && exit 3; }
for state in $(systemctl show -p ActiveState $units || echo unknown); do
  case $state in *=inactive | *=failed) ;; *) echo "it may run a kubelet that is not kpssh's" && exit 1 ;; esac
done
person=$(who | awk '{ print $1 " is logged in on " $2; exit }')
[ -z "$person" ] || busy "$person"
for session in /run/systemd/sessions/*[0-9]; do
  grep -qs '^CLASS=user' "$session" && grep -qE '^(TTY|SEAT|DISPLAY)=.' "$session" &&
    ! grep -q '^STATE=closing' "$session" && busy "$(sed -n 's/^USER=//p' "$session") is logged in"
done
manager=$(cat /proc/[0-9]*/comm 2>/dev/null |
  grep -Ex -m1 'dpkg|apt|apt-get|aptitude|rpm|dnf|dnf-3|dnf5|dnf-automatic|yum|zypper|pacman|apk')
[ -z "$manager" ] || busy "the package manager $manager is running"
if systemctl -q is-active systemd-logind; then
  locks=$(busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager \
    ListInhibitors) || busy 'systemd-logind does not say whether anything inhibits a shutdown'
  text='"([^"\\]|\\.)*"'
  lock=$(printf '%s\n' "$locks" | grep -Eo "\"[a-z:-]*shutdown[a-z:-]*\" $text $text \"block" | head -n 1)
  [ -z "$lock" ] || { lock=${lock#* } && busy "a shutdown is inhibited by ${lock% *}"; }
fi
systemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl poweroff || exit 1
END
}

halts() {
  sudo='sudo -n'
  [ "$user" != root ] || sudo=
  answer=$(halt_script | login "$sudo sh -s") && return
  [ $? = 3 ] || die "$host was not halted, and keeps its power${answer:+: $answer}"
  [ "$answer" = "$said" ] || printf '%s: %s\n' "$host" "$answer"
  said=$answer
  return 1
}

go_to_sleep() {
  read_parks
  [ "$marked" != "$mark=\"hook\"" ] || echo "$host: already parked"
  [ -n "$marked" ] || kube annotate sshhost "$host" "$mark=hook"
  claim=$(field '{.status.claimRef.name}')
  [ -z "$claim" ] || kube delete nodeclaim "$claim" --wait=false --ignore-not-found
  await "it to drain and leave" 1 is_parked

  dialled=$(login true -n -v 2>&1) ||
    die "$host does not answer, so it cannot be halted; if it is down already, wake it or cut it by hand"
  case $dialled in *'Executing proxy'*) die "$host is behind a proxy, which hides whether it has halted" ;; esac
  # A `.local` name stops resolving early in a shutdown, so from here on its address is dialled.
  ip=$(printf '%s\n' "$dialled" | sed -n 's/^debug1: Connecting to .* \[\(.*\)\] port .*/\1/p' | tail -n 1)
  await "it to be unused" "$dial_pause" halts
  await "it to fall silent" "$dial_pause" is_silent
  sleep "${HALT_GRACE:-30}"
  is_silent || die "$host restarted instead of halting, and keeps its power"
  sh -c "$POWER_OFF" sh "$host"
  echo "$host: off"
}

wake_up() {
  refuse_if_held
  sh -c "$POWER_ON" sh "$host"
  booted_by=$(($(now) + ${BOOT_TIMEOUT:-300}))
  await sshd "$dial_pause" answers_or_is_late
  # A halted board ignores a live outlet.
  if is_silent && is_parked; then
    refuse_if_held
    if [ -n "$marked" ]; then
      echo "$host: still silent, so its power is cycled"
      sh -c "$POWER_OFF" sh "$host"
      sleep "${MIN_OFF_TIME:-10}"
      sh -c "$POWER_ON" sh "$host"
    fi
  fi
  await sshd "$dial_pause" answers
  read_parks
  case $marked in "$mark=\"hook\"" | "$mark=\"hook: "*) kube annotate sshhost "$host" "$mark-" ;; esac
  [ -z "$others" ] || { echo "$host: on, and still parked: $others" && return; }
  await "the probe" 1 is_admitted
  echo "$host: on"
}

case $action/$host in
  sleep/[a-z0-9]* | wake/[a-z0-9]*) ;;
  *) die "usage: handoff.sh sleep|wake HOST" ;;
esac
spec=$(field '{.spec.address} {.spec.port} {.spec.user} {.spec.power.outlet}')
read -r address port user outlet <<END
$spec
END
[ -z "$outlet" ] || die "$host has spec.power, so kpssh switches it; use \`kpssh host $action\`"
if [ "$action" = sleep ]; then go_to_sleep; else wake_up; fi

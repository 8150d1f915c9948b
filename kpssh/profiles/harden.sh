#!/bin/sh
# Locks a login to the kpssh shim, so that it runs only signed scripts. Run it as root; running it again
# replaces the keys and the shim. If sshd or sudo would refuse the result, their settings are put back.
set -eu

user='' shim_path='' take_over='' login_keys='' signers='' shim=''

PATH=$PATH:/usr/sbin:/sbin
case $user in kpssh) name=kpssh ;; *) name=kpssh-$user ;; esac
sshd_config=/etc/ssh/sshd_config
drop_in=$sshd_config.d/00-$name.conf
keys_file=/etc/kpssh/authorized_keys/$user

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# put FILE MODE TEXT
put() {
  mkdir -p "${1%/*}"
  printf '%s\n' "$3" >"$1.new"
  chmod "$2" "$1.new"
  mv "$1.new" "$1"
}

settings_for() { sshd -T -C "user=$1,host=localhost,addr=127.0.0.1"; }

check_host() {
  [ "$(id -u)" = 0 ] || die 'run this as root'
  for tool in sshd sudo visudo ssh-keygen useradd bash flock setsid timeout awk; do
    command -v "$tool" >/dev/null || die "this host lacks the program $tool: install it"
  done
  ssh-keygen -Y verify 2>&1 | grep -qiE 'namespace|-Y verify' || die 'signatures need OpenSSH 8.1 or later'
  mkdir -p /run/sshd
  sshd -t || die "sshd refuses its configuration as it is now, so nothing was changed"
  if id "$user" >/dev/null 2>&1; then
    [ "$(id -u "$user")" != 0 ] || die "$user is root: choose another login with --user"
    [ -n "$take_over" ] || ! id -nG "$user" | tr ' ' '\n' | grep -qxE 'sudo|wheel|admin' ||
      die "$user is an administrator and would lose the shell: choose another --user, or add --take-over"
  fi
  # Whoever can replace the shim, or a directory above it, is root.
  path=$shim_path
  while path=${path%/*} && [ -n "$path" ]; do
    [ ! -e "$path" ] || [ -z "$(find -H "$path" -prune \( ! -user root -o -perm -020 -o -perm -002 \))" ] ||
      die "others than root can write to $path: fix that, or choose another --shim-path"
  done
}

# The visudo of sudo-rs has no -q, and reads no pipe.
check_rule() {
  draft=$(mktemp)
  printf '%s\n' "$rule" >"$draft"
  accepted=yes
  visudo -cf "$draft" >/dev/null || accepted=
  rm "$draft"
  [ -n "$accepted" ] || die 'sudo refuses the rule, so nothing was changed'
}

match_block() {
  printf '%s\n' "# $name begins" "Match User $user" "  ForceCommand $shim_path" \
    "  AuthorizedKeysFile $keys_file" '  AuthenticationMethods publickey' '  PubkeyAuthentication yes' \
    '  DisableForwarding yes' '  PermitTunnel no' '  PermitTTY no' '  PermitUserRC no' "# $name ends"
}

# sshd accepts it, it holds for this login, and nothing has changed for the others.
lock_holds() {
  sshd -t || return 1
  for line in "forcecommand $shim_path" "authorizedkeysfile $keys_file" 'disableforwarding yes'; do
    settings_for "$user" | grep -qixF "$line" || return 1
  done
  [ "$(settings_for root)" = "$for_root" ]
}

undo() {
  cmp -s "$saved/sshd_config" "$sshd_config" || cp -p "$saved/sshd_config" "$sshd_config"
  if [ -e "$saved/drop_in" ]; then cp -p "$saved/drop_in" "$drop_in"; else rm -f "$drop_in"; fi
  rm -r "$saved"
}

configure_sshd() {
  for_root=$(settings_for root)
  saved=$(mktemp -d)
  cp -p "$sshd_config" "$saved/sshd_config"
  [ ! -e "$drop_in" ] || cp -p "$drop_in" "$saved/drop_in"
  trap undo EXIT
  trap 'exit 1' HUP INT TERM
  put "$drop_in" 644 "$(match_block)"
  if ! lock_holds; then
    # No Include line, or an sshd before 8.4, which ignores Match in an included file.
    rm "$drop_in"
    put "$sshd_config" "$(stat -Lc %a "$sshd_config")" \
      "$(sed "/^# $name begins\$/,/^# $name ends\$/d" "$sshd_config" && echo && match_block)"
    lock_holds || die "an earlier Match block in sshd's configuration outranks the one for $user: remove it"
  fi
  trap - EXIT
  rm -r "$saved"
}

reload_sshd() {
  for unit in ssh sshd; do
    if systemctl -q is-active "$unit" 2>/dev/null; then
      systemctl reload "$unit"
      return
    fi
  done
  systemctl -q is-active ssh.socket sshd.socket 2>/dev/null || echo 'warning: reload sshd yourself' >&2
}

warn_of_leftovers() {
  sudo -l -U "$user" | grep -qF "$shim_path" || die "sudo ignores /etc/sudoers.d: include it in /etc/sudoers"
  ! sudo -l -U "$user" | grep -E '^ +\(' | grep -qvF "$shim_path" ||
    echo "warning: $user has other sudo rules: see sudo -l -U $user" >&2
  ! settings_for "$user" | grep -qiE '^allow(users|groups) ' ||
    echo "warning: sshd has AllowUsers or AllowGroups: make sure that they let $user in" >&2
}

main() {
  umask 022
  check_host
  # The empty string forbids arguments.
  rule="$user ALL=(root) NOPASSWD: $shim_path \"\""
  ! grep -qsE '^Defaults[[:space:]]+requiretty' /etc/sudoers || rule="Defaults:$user !requiretty
$rule"
  check_rule
  configure_sshd
  # No home to keep start-up files in, and no password. A locked password would shut out keys too.
  id "$user" >/dev/null 2>&1 || useradd --system --no-create-home -d / -s /bin/sh -p '*' "$user"
  put "$shim_path" 755 "$shim"
  put /etc/kpssh/allowed_signers 644 "$signers"
  put "$keys_file" 644 "$login_keys"
  put "/etc/sudoers.d/$name" 440 "$rule"
  reload_sshd
  warn_of_leftovers
  echo "$user now runs only signed scripts. Set user, execMode: Verified and trustedSigners in the SSHHost."
}

# Last, so that a download that was cut short does nothing.
main </dev/null

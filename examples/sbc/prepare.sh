#!/bin/sh
# Prepares a Raspberry Pi, or another Debian or Ubuntu board, for kpssh. Safe to run again.
#
#   sudo sh prepare.sh "$(cat pool-key.pub)"
#
# It makes the login `kpssh`, turns the memory cgroup on, and turns off Wi-Fi power saving and swap files.
set -eu

key=${1:-}
if ! printf '%s\n' "$key" | ssh-keygen -lf - >/dev/null 2>&1; then
  echo "usage: prepare.sh 'PUBLIC KEY LINE'" >&2
  exit 2
fi
[ "$(id -u)" = 0 ] || { echo "run this as root" >&2 && exit 2; }

id kpssh >/dev/null 2>&1 || useradd --create-home --shell /bin/bash --password '*' kpssh
keys=$(getent passwd kpssh | cut -d: -f6)/.ssh/authorized_keys
install -d -m 700 -o kpssh "${keys%/*}"
grep -qsxF "$key" "$keys" || printf '%s\n' "$key" >>"$keys"
chown kpssh "$keys"
chmod 600 "$keys"
(umask 337 && echo 'kpssh ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/kpssh)

# The firmware reads only the first line. The first file that exists is the one in use.
for cmdline in /boot/firmware/current/cmdline.txt /boot/firmware/cmdline.txt /boot/cmdline.txt; do
  [ -f "$cmdline" ] || continue
  if ! grep -qw cgroup_enable=memory "$cmdline"; then
    cp "$cmdline" "$cmdline.before-kpssh"
    sed -i '1s/[[:space:]]*$/ cgroup_enable=memory cgroup_memory=1/' "$cmdline"
  fi
  break
done

# A radio that dozes answers late, or not at all, and the board looks dead.
mkdir -p /etc/NetworkManager/conf.d /etc/udev/rules.d
printf '[connection]\nwifi.powersave = 2\n' >/etc/NetworkManager/conf.d/zz-kpssh.conf
cat >/etc/udev/rules.d/81-kpssh-wifi.rules <<'END'
ACTION=="add", SUBSYSTEM=="net", ENV{DEVTYPE}=="wlan", TEST=="/usr/sbin/iw", RUN+="/usr/sbin/iw dev $name set power_save off"
END

# Swapping wears a card out. Swap in zram does not, and stays.
if systemctl -q is-enabled dphys-swapfile 2>/dev/null; then
  systemctl disable --now dphys-swapfile
fi
if [ -d /etc/rpi ]; then
  mkdir -p /etc/rpi/swap.conf.d
  printf '[Main]\nMechanism=zram\n' >/etc/rpi/swap.conf.d/80-kpssh.conf
fi
[ ! -f /etc/fstab ] || sed -i -E 's/^([^#[:space:]]+[[:space:]]+[^[:space:]]+[[:space:]]+swap[[:space:]])/#\1/' /etc/fstab

# Most boards have no clock, and one that slept for a week wakes up a week behind.
timedatectl set-ntp true 2>/dev/null || echo "No NTP client was found: install systemd-timesyncd."
sync
echo "Done. Reboot the board once."

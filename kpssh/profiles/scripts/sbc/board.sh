# shellcheck shell=bash
# What goes wrong on boards. Each check names its fix.
source ../common/checks.sh

check_userland() {
  [[ $(getconf LONG_BIT) == 64 ]] || unfit "this board runs a 32-bit system: install a 64-bit image"
}

# check_memory_cgroup CGROUP_DIRECTORY
check_memory_cgroup() {
  [[ -d $1/memory ]] || grep -qsw memory "$1/cgroup.controllers" ||
    unfit "the memory cgroup is off: add cgroup_enable=memory cgroup_memory=1 to cmdline.txt, and reboot"
}

# check_card DIRECTORY MEBIBYTES
check_card() {
  local free
  [[ -w $1 ]] || unfit "$1 is read-only, as a failing SD card becomes: look at dmesg, and replace the card"
  [[ $(findmnt -no SOURCE -T "$1") != overlayroot ]] ||
    unfit "the root file system forgets all changes at power-off: turn the overlay off in raspi-config"
  free=$(df -Pk "$1" | awk 'NR == 2 {printf "%d", $4 / 1024}')
  ((free >= $2)) || unfit "$1 has $free MiB free and needs $2: grow the root partition, or free some space"
}

# check_supply HWMON_DIRECTORY
check_supply() {
  local sensor
  [[ ${KPSSH_VAR_allowUndervoltage:-} != true ]] || return 0
  for sensor in "$1"/*; do
    if grep -qsx rpi_volt "$sensor/name" && grep -qsx 1 "$sensor/in0_lcrit_alarm"; then
      die "the board reports undervoltage, which corrupts cards: fix its supply, or set the var allowUndervoltage"
    fi
  done
}

check_boots_on_power() {
  local settings
  settings=$(vcgencmd bootloader_config 2>/dev/null) || return 0
  if grep -qx WAIT_FOR_POWER_BUTTON=1 <<<"$settings" && grep -qx POWER_OFF_ON_HALT=1 <<<"$settings"; then
    die "this board would wait for its button when power returns: set WAIT_FOR_POWER_BUTTON=0 with rpi-eeprom-config"
  fi
}

# check_board MEBIBYTES
check_board() {
  check_userland
  check_memory_cgroup /sys/fs/cgroup
  check_card /var/lib "$1"
  check_supply /sys/class/hwmon
}

# shellcheck shell=bash disable=SC2154
# Chooses and configures the kubelet's containerd. It follows host.sh and release.sh.

# The host's own containerd settings, changed only where a kubelet needs it: the CRI plugin on, systemd's
# cgroups, and CNI plugins in /opt/cni/bin, where network add-ons put them and Debian does not look.
for_kubernetes() {
  local cgroups='/runtimes\.runc\.options\]/a SystemdCgroup = true'
  [[ $1 != *SystemdCgroup* ]] || cgroups='s/SystemdCgroup = false/SystemdCgroup = true/'
  sed -E -e '/^disabled_plugins.*cri/c disabled_plugins = []' -e '/bin_dirs? =/s#/usr/lib/cni#/opt/cni/bin#' \
    -e "$cgroups" <<<"$1"
}

# Gives the settings on standard input sockets of their own. From version 4, each listener is a plugin.
with_private_sockets() {
  local run=/run/kpssh-containerd open='^ *\[(plugins\..io\.containerd\.server\.v1\.)?' close='.?\]/,/^$/'
  sed -E -e '/^imports =/d' -e "s#/run/nri/#$run/nri/#" \
    -e "/$open(debug|grpc|grpc-tcp|metrics|ttrpc)${close}s/(address = ).*/\1\"\"/" \
    -e "/${open}grpc${close}s#^( *address = ).*#\1\"$run/containerd.sock\"#" \
    -e "/${open}ttrpc${close}s#^( *address = ).*#\1\"$run/containerd.sock.ttrpc\"#"
}

# configure_private_containerd SETTINGS PROGRAM. A second containerd, which shares no file or socket with the first.
configure_private_containerd() {
  with_private_sockets <<<"$1" | put "$private_config" 644
  cat >"$private_unit" <<EOF
[Unit]
Description=containerd for Kubernetes (kpssh)
After=network.target

[Service]
Type=notify
Environment=PATH=${2%/*}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ExecStart=$2 --config $private_config --root /var/lib/kpssh-containerd \\
  --state /run/kpssh-containerd --address /run/kpssh-containerd/containerd.sock
Restart=always
Delegate=yes
KillMode=process
TasksMax=infinity
OOMScoreAdjust=-999

[Install]
WantedBy=multi-user.target
EOF
}

# install_containerd KUBELET_VERSION ARCH
install_containerd() {
  local current wanted version plugin show=migrate
  # In early releases of containerd 2, `dump` leaves out the CRI settings of an older file.
  ! has_containerd_1 || show=dump
  current=$(containerd config "$show")
  wanted=$(for_kubernetes "$current")
  version=$(containerd_to_fetch "$1")
  if [[ -n $version ]]; then
    get_containerd download "$version" "$2"
    tar -xzf "$fetched_containerd/release.tar.gz" -C "$fetched_containerd"
    configure_private_containerd "$wanted" "$fetched_containerd/bin/containerd"
    "$fetched_containerd/bin/containerd" --config "$private_config" config dump >/dev/null ||
      die "containerd $version cannot read the settings of this host's own: choose a newer containerdVersion"
  elif [[ -e $private_unit ]] || containerd_is_shared; then
    configure_private_containerd "$wanted" "$(command -v containerd)"
  elif [[ $wanted != "$current" ]]; then
    mkdir -p "${system_config%/*}"
    touch "$system_config"
    [[ -e $system_config.before-kpssh ]] || cp -p "$system_config" "$system_config.before-kpssh"
    systemctl stop containerd # first, so that it cannot be left running on the old settings
    put "$system_config" 644 <<<"$wanted"
  fi
  mkdir -p /opt/cni/bin
  for plugin in /usr/lib/cni/*; do
    [[ ! -f $plugin || -e /opt/cni/bin/${plugin##*/} ]] || cp "$plugin" /opt/cni/bin/
  done
}

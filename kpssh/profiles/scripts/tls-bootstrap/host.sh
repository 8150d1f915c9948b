# shellcheck shell=bash disable=SC2034
# Where this profile keeps things on a host, and how it tells its own from other people's.
source ../common/checks.sh

kubelet_bin=/opt/kpssh/bin/kubelet
kubelet_unit=/etc/systemd/system/kubelet.service
# Drop-ins apply in order of name and the last one wins, so this outranks kubeadm's 10-kubeadm.conf.
kubelet_drop_in=$kubelet_unit.d/zz-kpssh.conf
node_dir=/etc/kubernetes/kpssh
private_unit=/etc/systemd/system/kpssh-containerd.service
private_config=/etc/kpssh/containerd.toml
fetched_containerd=/opt/kpssh/containerd
system_config=/etc/containerd/config.toml

kubelet_is_ours() {
  [[ -e $kubelet_drop_in || $(systemctl show -p ExecStart kubelet) == *"path=$kubelet_bin "* ]]
}

source ../common/kubelets.sh
other_kubelets_than kubelet

foreign_kubelet_runs() {
  systemctl -q is-active "${other_kubelets[@]}" ||
    { systemctl -q is-active kubelet && ! kubelet_is_ours; }
}

# Whether the system's containerd serves Docker, or anything else that is not a kubelet.
containerd_is_shared() {
  local namespace
  ! command -v dockerd >/dev/null || return 0
  for namespace in /var/lib/containerd/io.containerd.runtime.v2.task/*; do
    [[ ! -e $namespace || $namespace == */k8s.io ]] || return 0
  done
  return 1
}

# Sets `runtime` and `runtime_socket` to the containerd that install chose.
find_runtime() {
  runtime=containerd
  [[ ! -e $private_unit ]] || runtime=kpssh-containerd
  runtime_socket=/run/$runtime/containerd.sock
}

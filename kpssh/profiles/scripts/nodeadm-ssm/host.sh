# shellcheck shell=bash disable=SC2034
source ../common/checks.sh

nodeadm=/usr/local/bin/nodeadm
tracker=/opt/nodeadm/tracker
registration=/var/lib/amazon/ssm/registration
# `version` is what nodeadm has installed, and `initialized` what its last complete init was for.
state=/var/lib/kpssh/nodeadm
kubelet_drop_in=/etc/systemd/system/kubelet.service.d/zz-kpssh-nodeadm.conf
kubelet_flags=/etc/kpssh/nodeadm-kubelet.env
containerd_config=/etc/containerd/config.toml # which nodeadm overwrites
runtime_socket=/run/containerd/containerd.sock
source ../common/kubelets.sh
other_kubelets_than kubelet

# A host joined by other nodeadm scripts has no drop-in, but its unit is nodeadm's all the same.
kubelet_is_nodeadms() {
  [[ $(systemctl show -p ExecStart kubelet) == *NODEADM_KUBELET_ARGS* ]]
}

recorded() { [[ $(cat "$state/$1" 2>/dev/null) == "$2" ]]; }

# shellcheck shell=bash disable=SC2034
source ../k3s-agent/settings.sh

k3s=/usr/local/bin/k3s
unit=/etc/systemd/system/k3s-agent.service
config=/etc/rancher/k3s/config.yaml.d/90-kpssh.yaml
data_dir=$(data_directory "")
agent_dir=$data_dir/agent
runtime_socket=/run/k3s/containerd/containerd.sock
source ../common/kubelets.sh
other_kubelets_than k3s-agent

# A k3s server shares its binary, its settings and its data directory with the agent.
refuse_other_k3s() {
  [[ ! -e $data_dir/server/tls && ! -e /var/lib/rancher/k3s/server/tls ]] ||
    unfit "this host is a k3s server: remove its SSHHost"
  [[ -e $config ]] || other_kubelets+=(k3s-agent)
  refuse_units "${other_kubelets[@]}"
}

# The agent offers its old certificate ahead of the token, and the server refuses that once the Node is
# gone or has another name. /etc/rancher/node/password stays: the server may remember it for this name.
forget_node() {
  rm -f "$agent_dir"/{client-{kubelet,kube-proxy,k3s-controller},serving-kubelet}.{crt,key} \
    "$agent_dir/etc/k3s-agent-load-balancer.json"
}

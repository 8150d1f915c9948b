#!/bin/bash
# A stand-in for `k3s agent`. It has backend.py check its settings and play the k3s server, and then runs a
# containerd of its own and the real kubelet. Like the real one, it leaves its containers behind.
# shellcheck disable=SC2086
set -euo pipefail
backend=@BACKEND@ kubelet_url=@KUBELET@
data=$(sed -n 's/^data-dir: //p' /etc/rancher/k3s/config.yaml 2>/dev/null) || true
data=${data:-/var/lib/rancher/k3s}
agent=$data/agent socket=/run/k3s/containerd/containerd.sock

[[ $* != --version ]] || exec echo "k3s version v0.0.0+standin"
[[ $* == agent ]] || { echo "k3s: unexpected arguments: $*" >&2 && exit 1; }
mkdir -p $agent/etc /etc/rancher/node /run/k3s "$data/data"
[[ -e /etc/rancher/node/password ]] || cp /proc/sys/kernel/random/uuid /etc/rancher/node/password
holder=$(openssl x509 -noout -subject -in $agent/client-kubelet.crt 2>/dev/null | sed 's/.*system:node://') || true
cat /etc/rancher/k3s/config.yaml.d/*.yaml |
  curl -sS --fail-with-body -o /run/k3s/reply --data-binary @- -H "Certificate-Of: $holder" -H "Agent-Dir: $agent" \
    -H "Own-Addresses: $(ip -o address show dev eth0 scope global | awk '{print $4}' | cut -d/ -f1 | paste -sd,)" \
    -H "Node-Password: $(cat /etc/rancher/node/password)" "$backend/k3s/join" ||
  { cat /run/k3s/reply >&2 && exit 1; }
tar -C / -xf /run/k3s/reply

kubelet=$data/data/kubelet
[[ -x $kubelet ]] || { curl -fsS -o $kubelet "$kubelet_url" && chmod +x $kubelet; }
env -u NOTIFY_SOCKET setpriv --pdeathsig KILL containerd --address $socket --state /run/k3s/containerd \
  --root /var/lib/kpssh-containerd --log-level error &
until [[ -S $socket ]] && ctr -a $socket -n k8s.io images import /opt/pause.tar >/dev/null; do sleep 0.05; done
mapfile -t flags <$agent/kubelet-flags
exec $kubelet --container-runtime-endpoint=unix://$socket "${flags[@]}"

#!/bin/bash
# kpssh-phase: join
# kpssh-free: KPSSH_VAR_clusterDNS KPSSH_VAR_clusterDomain KPSSH_VAR_serverTLSBootstrap
# Trades the bootstrap token for a node certificate, and starts the kubelet.
#   clusterDNS          Addresses of the cluster's DNS Service, with commas between. Default 10.96.0.10.
#   clusterDomain       The cluster's DNS domain. Default cluster.local.
#   serverTLSBootstrap  "true" has the kubelet request its serving certificate; something must approve it.
set -euo pipefail
source ../tls-bootstrap/host.sh
source ../tls-bootstrap/needs.sh
source ../common/reserve.sh

cluster_dns=${KPSSH_VAR_clusterDNS:-10.96.0.10}
cluster_domain=${KPSSH_VAR_clusterDomain:-cluster.local}
server_tls=${KPSSH_VAR_serverTLSBootstrap:-false}
client_pem=$node_dir/pki/kubelet-client-current.pem
new_key=(-new -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)

check_values() {
  expect_node_values
  [[ $cluster_dns =~ ^[0-9a-fA-F.:,\ ]+$ ]] || die "the var clusterDNS must be IP addresses with commas between"
  expect KPSSH_VAR_clusterDomain '[a-z0-9.-]*' 'a DNS name'
  [[ $server_tls =~ ^(true|false)$ ]] || die 'the var serverTLSBootstrap must be "true" or "false"'
}

# Sets `status` and `reply`. The token goes to curl on its standard input, and so reaches no disk or ps.
api() {
  reply=$(printf 'Authorization: Bearer %s\n' "$KPSSH_BOOTSTRAP_TOKEN" |
    curl -sS -m 10 --noproxy '*' --cacert "$node_dir/ca.crt" -A kpssh-join -w '\n%{http_code}' \
      -H @- -H 'Content-Type: application/json' "${@:2}" \
      --url "${KPSSH_CLUSTER_ENDPOINT%/}/apis/certificates.k8s.io/v1/certificatesigningrequests$1" 2>&1) || true
  status=${reply##*$'\n'}
  reply=${reply%$'\n'*}
}

explain_refusal() {
  case $status in
    401) echo "the API server refuses the bootstrap token: it needs --enable-bootstrap-token-auth" ;;
    403) echo "the bootstrap token may not ask for a certificate: apply the bootstrap RBAC" ;;
    200 | 201) echo "the request $1 got no certificate: apply the bootstrap RBAC, which approves it" ;;
    *) echo "this host cannot use the API server at $KPSSH_CLUSTER_ENDPOINT: $reply" ;;
  esac
}

# The kubelet could do this itself. But when it also rotates certificates it starts without one, its first
# requests are refused, and it spends seconds in back-off. This way a refusal has a clear message, too.
request_certificate() {
  local request name body tries=0 sent=false deadline=$((SECONDS + 60))
  # OpenSSL caps a common name at 64 characters unless told otherwise, and node names can be longer.
  printf '%s\n' 'openssl_conf=init' '[init]' 'stbl_section=limits' '[limits]' 'commonName=max:300' \
    '[req]' 'distinguished_name=name' '[name]' >"$node_dir/openssl.cnf"
  request=$(OPENSSL_CONF=$node_dir/openssl.cnf openssl req "${new_key[@]}" -keyout "$node_dir/pki/client.pem" \
    -subj "/O=system:nodes/CN=system:node:$KPSSH_NODE_NAME" | base64 -w0)
  name=kpssh-$(</proc/sys/kernel/random/uuid)
  printf -v body '{"metadata": {"name": "%s"}, "spec": {"request": "%s", "signerName": "%s", "usages": %s} }' \
    "$name" "$request" kubernetes.io/kube-apiserver-client-kubelet '["digital signature", "client auth"]'
  while :; do
    if $sent; then api "/$name"; else api "" -d "$body"; fi
    [[ ! $reply =~ \"certificate\":\ *\"([^\"]+)\" ]] || break
    [[ $status != 201 && $status != 409 ]] || sent=true
    # A new token takes a moment to reach every API server; a refusal that lasts is final.
    [[ $status != 40[13] ]] || deadline=$((deadline < SECONDS + 10 ? deadline : SECONDS + 10))
    ((SECONDS < deadline)) || die "$(explain_refusal "$name")"
    if ((++tries < 10)); then sleep 0.02; else sleep 0.5; fi
  done
  [[ $reply =~ \"certificate\":\ *\"([^\"]+)\" ]]
  base64 -d <<<"${BASH_REMATCH[1]}" >>"$node_dir/pki/client.pem"
  ln -s client.pem "$client_pem" # rotation moves this link
}

# Running join again keeps the certificate. Another name or another cluster gets a new one.
write_credentials() {
  local identity="$KPSSH_NODE_NAME $KPSSH_CLUSTER_ENDPOINT $KPSSH_CLUSTER_CA_B64"
  [[ $(cat "$node_dir/identity" 2>/dev/null) != "$identity" ]] || return 0
  rm -rf "$node_dir"
  mkdir -p "${node_dir%/*}"
  mkdir -m 700 "$node_dir" "$node_dir/pki"
  base64 -d <<<"$KPSSH_CLUSTER_CA_B64" >"$node_dir/ca.crt"
  request_certificate
  # Left to itself the kubelet makes two RSA keys for this, which takes a small board seconds.
  OPENSSL_CONF=$node_dir/openssl.cnf openssl req -x509 "${new_key[@]}" -days 3650 -subj /CN=kubelet \
    -addext "subjectAltName=DNS:$KPSSH_NODE_NAME" -keyout "$node_dir/pki/serving.key" -out "$node_dir/pki/serving.crt"
  cat >"$node_dir/kubelet.conf" <<EOF
apiVersion: v1
kind: Config
current-context: node
contexts:
- name: node
  context: {cluster: cluster, user: node}
clusters:
- name: cluster
  cluster:
    server: $KPSSH_CLUSTER_ENDPOINT
    certificate-authority: $node_dir/ca.crt
users:
- name: node
  user:
    client-certificate: $client_pem
    client-key: $client_pem
EOF
  echo "$identity" >"$node_dir/identity"
}

write_config() {
  local cpu memory threshold serving
  find_reserve
  serving="tlsCertFile: $node_dir/pki/serving.crt"$'\n'"tlsPrivateKeyFile: $node_dir/pki/serving.key"
  [[ $server_tls == false ]] || serving="serverTLSBootstrap: true"
  cat >"$node_dir/config.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: "${KPSSH_PROVIDER_ID:-}"
containerRuntimeEndpoint: unix://$runtime_socket
cgroupDriver: systemd
failSwapOn: false
rotateCertificates: true
$serving
authentication:
  x509: {clientCAFile: $node_dir/ca.crt}
clusterDomain: "$cluster_domain"
clusterDNS: ["$(sed -E 's/[, ]+/", "/g' <<<"$cluster_dns")"]
resolvConf: $resolv
maxPods: ${KPSSH_MAX_PODS:-110}
kubeReserved: {cpu: "${cpu}m", memory: "$memory"}
evictionHard:
  memory.available: "$threshold"
  nodefs.available: 10%
  nodefs.inodesFree: 5%
  imagefs.available: 15%
  imagefs.inodesFree: 5%
EOF
}

write_drop_in() {
  local flags=(
    "--config=$node_dir/config.yaml" "--kubeconfig=$node_dir/kubelet.conf" "--cert-dir=$node_dir/pki"
    "--hostname-override=$KPSSH_NODE_NAME" "--node-ip=$(node_ip)"
  )
  [[ -z ${KPSSH_NODE_LABELS:-} ]] || flags+=("--node-labels=$KPSSH_NODE_LABELS")
  [[ -z ${KPSSH_TAINTS:-} ]] || flags+=("--register-with-taints=$KPSSH_TAINTS")
  # Container metrics look for the usual socket. The flag is deprecated, so ask whether it is still there.
  if [[ $runtime != containerd && $("$kubelet_bin" --help) == *"--containerd string"* ]]; then
    flags+=("--containerd=$runtime_socket")
  fi
  [[ ! -d /etc/kubernetes/kubelet.conf.d ]] || flags+=(--config-dir=/etc/kubernetes/kubelet.conf.d)
  mkdir -p "${kubelet_drop_in%/*}"
  cat >"$kubelet_drop_in" <<EOF
[Unit]
Wants=$runtime.service
After=$runtime.service network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStartPre=-modprobe -qa overlay br_netfilter
ExecStartPre=-sysctl -qew net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=1
ExecStart=
ExecStart=$kubelet_bin ${flags[*]}
Restart=always
RestartSec=3
EOF
}

umask 022
check_values
[[ -x $kubelet_bin ]] || die "install has not run on this host: clear status.installedProfile of its SSHHost"
! foreign_kubelet_runs || die "a kubelet that kpssh did not start runs on this host: stop it first"
find_runtime
find_resolv ""
write_drop_in # first, because it tells leave that there is something to undo
systemctl daemon-reload
systemctl start --no-block "$runtime"
write_credentials
write_config
systemctl -q --no-reload enable "$runtime" kubelet
systemctl restart kubelet ||
  die "the kubelet did not start: $(journalctl -q -o cat -n 8 -u "$runtime" -u kubelet)"
# A power cut must not leave an enabled kubelet with empty files.
find "$node_dir" "${kubelet_drop_in%/*}" -exec sync {} +

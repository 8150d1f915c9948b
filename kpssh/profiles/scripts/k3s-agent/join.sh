#!/usr/bin/env bash
# kpssh-phase: join
# Starts the agent, and waits until it says that it is ready. It joins with the secret key `token` if
# there is one, and otherwise with this claim's bootstrap token.
set -euo pipefail
source ../k3s-agent/host.sh
source ../common/reserve.sh

# As k3s hashes a CA: a single certificate by the bytes of its file, a chain by its root's DER.
ca_hash() {
  local ca=${KPSSH_CLUSTER_CA_B64:-} count
  count=$(base64 -d <<<"$ca" | grep -c 'BEGIN CERTIFICATE') || die "the cluster's CA holds no certificate"
  if ((count == 1)); then
    base64 -d <<<"$ca"
  else
    base64 -d <<<"$ca" | awk '/BEGIN CERTIFICATE/ { body = ""; next } /END CERTIFICATE/ { last = body }
      { body = body $1 } END { print last }' | base64 -d
  fi | sha256sum | cut -d' ' -f1
}

# Sets `token`, in the form that has the agent check the server's CA before it sends anything.
find_token() {
  local LC_ALL=C hash
  token=${KPSSH_SECRET_TOKEN:-${KPSSH_BOOTSTRAP_TOKEN:-}}
  token=${token#$'\xef\xbb\xbf'}
  token=${token%"${token##*[![:space:]]}"}
  [[ $token =~ ^[[:print:]]+$ ]] || die "the secret key token must be one line of ASCII"
  if [[ $token == K10* ]]; then
    declare -F kpssh_pin >/dev/null || return 0
    token=${token#*::} # a signed script trusts the CA that it is pinned to, and not the Secret's
  elif [[ ! $token =~ ^[a-z0-9]{6}\.[a-z0-9]{16}$ ]]; then
    token=node:$token
  fi
  hash=$(ca_hash)
  token=K10$hash::$token
}

# list KEY ITEM... The + adds to what the host's own config.yaml says.
list() {
  (($# > 1)) || return 0
  echo "$1+:"
  printf -- '- "%s"\n' "${@:2}"
}

write_config() {
  local cpu memory threshold labels taints flags network quote="'"
  find_reserve
  IFS=, read -ra labels <<<"${KPSSH_NODE_LABELS:-}"
  IFS=, read -ra taints <<<"${KPSSH_TAINTS:-}"
  flags=(
    "kube-reserved=cpu=${cpu}m,memory=$memory"
    "eviction-hard=memory.available<$threshold,nodefs.available<5%,imagefs.available<5%"
  )
  [[ -z ${KPSSH_MAX_PODS:-} ]] || flags+=("max-pods=$KPSSH_MAX_PODS")
  # k3s's cloud controller would keep the ID, but change the Node's instance type to "k3s".
  [[ -z ${KPSSH_PROVIDER_ID:-} ]] || flags+=("provider-id=$KPSSH_PROVIDER_ID" cloud-provider=)
  network=$(network_settings "")
  # Where its cloud controller is disabled, k3s does not hand two addresses on to the kubelet.
  [[ ! $network =~ node-ip:\ \"(.*,.*)\" ]] || flags+=("node-ip=${BASH_REMATCH[1]}")
  {
    printf '%s: "%s"\n' server "$KPSSH_CLUSTER_ENDPOINT" node-name "$KPSSH_NODE_NAME"
    printf "token: '%s'\n" "${token//$quote/$quote$quote}"
    echo "$network"
    list node-label "${labels[@]}"
    list node-taint "${taints[@]}"
    list kubelet-arg "${flags[@]}"
  } | put "$config" 600
}

umask 022
expect_node_values
grep -qsF '(kpssh)' "$unit" || die "install has not run on this host: clear status.installedProfile of its SSHHost"
refuse_other_k3s
find_token
grep -qsxF "node-name: \"$KPSSH_NODE_NAME\"" "$config" || forget_node
write_config
systemctl -q --no-reload enable k3s-agent
sync -f /etc
# The agent retries a refused token for ever, so only its log can say what is wrong.
timeout 240 systemctl restart k3s-agent ||
  die "the k3s agent did not get ready: $(journalctl -q -o cat -n 8 -u k3s-agent)"

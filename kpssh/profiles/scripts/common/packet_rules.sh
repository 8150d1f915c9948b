# shellcheck shell=bash
# The packet rules that a node leaves behind. On a host that stays on they would go on taking its ports.

# The ids of the sandboxes of the containerd at `runtime_socket`. Read them before the sandboxes end.
sandbox_ids() {
  local each state=${runtime_socket:?}
  for each in "${state%/*}"/io.containerd.grpc.v1.cri/sandboxes/*; do
    [[ ! -d $each ]] || printf '%s ' "${each##*/}"
  done
}

# removals SANDBOX_IDS turns the output of iptables-save into input for iptables-restore --noflush.
# Podman and nerdctl make CNI chains too, so only those of our sandboxes go. KUBE-FIREWALL stays, because it
# guards the host's loopback services for as long as kube-proxy's route_localnet is set.
removals() {
  awk -v ids="$1" '
    function target(rule) { return match(rule, / -[jg] [^ ]+/) ? substr(rule, RSTART + 4, RLENGTH - 4) : "" }
    function of_a_sandbox(rule,   i) { for (i in id) if (index(rule, id[i])) return 1; return 0 }
    BEGIN {
      split(ids, id, " ")
      proxy = "(EXTERNAL-)?SERVICES|NODEPORTS|FORWARD|POSTROUTING|MARK-(MASQ|DROP)|PROXY-(FIREWALL|CANARY)"
      proxy = proxy "|KUBELET-CANARY|IPTABLES-HINT|(SVC|SVL|EXT|FW|SEP|XLB)-[A-Z2-7]+"
      proxy = proxy "|NODE-PORT|LOAD-BALANCER|SOURCE-RANGES-FIREWALL|IPVS-(OUT-)?FILTER"
      router = "ROUTER-(INPUT|FORWARD|OUTPUT|SERVICES|HAIRPIN)|NWPLCY-[A-Z2-7]+|POD-FW-[A-Z2-7]+"
      known = "^:(KUBE-(" proxy "|" router ")|FLANNEL-(FWD|POSTRTG))$"
    }
    /^\*/ { table = $0; count = 0; split("", ours) }
    $1 ~ known { ours[substr($1, 2)] = 1 }
    /^-A / {
      rules[++count] = $0
      if (target($0) ~ /^CNI-(DN-|SN-)?[0-9a-f]+$/ && of_a_sandbox($0)) ours[target($0)] = 1
    }
    /^COMMIT/ {
      jumps = flushes = deletions = ""
      for (i = 1; i <= count; i++) {
        split(rules[i], word, " ")
        if (!(word[2] in ours) && (target(rules[i]) in ours)) jumps = jumps "-D" substr(rules[i], 3) "\n"
      }
      for (chain in ours) { flushes = flushes "-F " chain "\n"; deletions = deletions "-X " chain "\n" }
      if (flushes != "") print table "\n" jumps flushes deletions "COMMIT"
    }'
}

# delete_packet_rules SANDBOX_IDS. kube-proxy brings its own iptables, which may use either backend.
delete_packet_rules() {
  local tool changes family
  for tool in ip{,6}tables{-nft,-legacy,}; do
    changes=$("$tool-save" 2>/dev/null | removals "$1") || continue
    [[ -z $changes ]] || "$tool-restore" --noflush <<<"$changes" ||
      echo "warning: some of the node's $tool rules stay until the next boot" >&2
  done
  for family in ip ip6; do
    nft delete table "$family" kube-proxy 2>/dev/null || true # few hosts have nft, or this table
  done
}

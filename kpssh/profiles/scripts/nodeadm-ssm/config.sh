# shellcheck shell=bash disable=SC2034
source ../nodeadm-ssm/host.sh

expect KPSSH_VAR_clusterName '[0-9A-Za-z][A-Za-z0-9_-]*' 'the name of the EKS cluster'
expect KPSSH_VAR_region '[a-z]+(-[a-z]+)+-[0-9]+' 'an AWS region such as eu-west-1'
expect KPSSH_VAR_k8sVersion '[0-9]+\.[0-9]+(\.[0-9]+)?' 'a version such as "1.34"'
expect KPSSH_VAR_nodeadmSkip '([a-z-]+-validation(,[a-z-]+-validation)*)?' 'a list such as cni-validation'
expect_node_values
cluster=${KPSSH_VAR_clusterName:?} region=${KPSSH_VAR_region:?} version=${KPSSH_VAR_k8sVersion:?}

kubelet_is_nodeadms || other_kubelets+=(kubelet)
refuse_units "${other_kubelets[@]}"

is_registered() { grep -qs '"mi-' "$registration"; }

if is_registered && ! grep -qF "\"$region\"" "$registration"; then
  unfit "this host is registered with SSM in another region than $region: run kpssh host uninstall first"
fi

# with_config ARGUMENT... runs nodeadm with a NodeConfig that lives in memory, and only for as long.
with_config() {
  local LC_ALL=C config=/run/kpssh-nodeadm.json flags='' id code
  # nodeadm finds this out only after it has used up a registration.
  [[ $(swapon --noheadings --show=TYPE) != *partition* ]] ||
    unfit "nodeadm refuses a swap partition or zram: run swapoff -a, and remove it from /etc/fstab"
  [[ ! -e $containerd_config || -e $containerd_config.before-kpssh ]] || cp -p "$containerd_config"{,.before-kpssh}
  if is_registered; then
    # nodeadm wants the two fields filled in, and does not use them on a registered host.
    id=00000000-0000-0000-0000-000000000000 code=already-registered-with-ssm
  else
    id=${KPSSH_SECRET_ACTIVATIONID:-} code=${KPSSH_SECRET_ACTIVATIONCODE:-}
    id=${id#$'\xef\xbb\xbf'} code=${code#$'\xef\xbb\xbf'}
    id=${id%"${id##*[![:space:]]}"} code=${code%"${code##*[![:space:]]}"}
    [[ -n $id && -n $code ]] ||
      die "this host needs an SSM activation: put activationId and activationCode in the class's join Secret"
    # Checked here because nodeadm repeats a malformed value in its error.
    [[ $id =~ ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$ ]] || die "the secret key activationId is malformed"
    [[ $code =~ ^[][!#-Z^-~]{20,250}$ ]] || die "the secret key activationCode is malformed"
    rm -f "$registration" # an attempt that was cut short can leave it empty
  fi
  [[ -z $(node_ip) ]] || flags="\"--node-ip=$(node_ip)\""
  # shellcheck disable=SC2064
  trap "rm -f $config $config.new" EXIT
  printf '{"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": {
    "cluster": {"name": "%s", "region": "%s"},
    "hybrid": {"ssm": {"activationId": "%s", "activationCode": "%s"} },
    "kubelet": {"flags": [%s]} } }\n' "$cluster" "$region" "$id" "$code" "$flags" | put "$config" 600
  "$nodeadm" "$@" ${KPSSH_VAR_nodeadmSkip:+--skip "$KPSSH_VAR_nodeadmSkip"} --config-source "file://$config" >&2
  rm "$config"
  is_registered || die "nodeadm $1 ended without registering this host with SSM"
}

# The one step that uses the activation. It starts no kubelet.
register() {
  is_registered || with_config init --skip run
}

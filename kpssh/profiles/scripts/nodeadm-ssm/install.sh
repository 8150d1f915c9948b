#!/usr/bin/env bash
# kpssh-phase: install
# kpssh-free: KPSSH_VAR_k8sVersion KPSSH_VAR_nodeadmVersion KPSSH_VAR_nodeadmSkip
# kpssh-pin: KPSSH_SECRET_ACTIVATIONID
# Installs nodeadm and its components, and registers with SSM. Starts no kubelet, so nothing is billed.
#   clusterName, region, k8sVersion  The EKS cluster.
#   nodeadmVersion                   A release such as v1.0.19. Default latest.
#   nodeadmSkip                      Checks that nodeadm skips, with commas between, such as cni-validation.
#   releaseURL                       A mirror of nodeadm's releases.
set -euo pipefail
source ../nodeadm-ssm/config.sh
source ../common/download.sh

install_nodeadm() {
  local url=${KPSSH_VAR_releaseURL:-https://hybrid-assets.eks.amazonaws.com/releases} arch checksum
  expect KPSSH_VAR_releaseURL '(https?://[^[:space:]]+)?' 'an http or https URL'
  expect KPSSH_VAR_nodeadmVersion '(latest|v[0-9][0-9A-Za-z.-]*)?' 'a release such as v1.0.19'
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64 | arm64) arch=arm64 ;;
    *) unfit "nodeadm is not built for $(uname -m): use a 64-bit system" ;;
  esac
  url=${url%/}/${KPSSH_VAR_nodeadmVersion:-latest}/bin/linux/$arch/nodeadm
  checksum=$(fetch "$url.sha256")
  download "$url" "${checksum%% *}" "$nodeadm"
}

# A new version comes from `nodeadm upgrade`, which starts the kubelet and so is left to join.
install_components() {
  [[ ! -e $tracker ]] || return 0
  rm -rf "$state"
  local source=distro
  if grep -qsE '^ID="?rhel"?$' /etc/os-release; then # which packages no containerd
    source=docker
    ! command -v containerd >/dev/null || source=none
  fi
  "$nodeadm" install "$version" --credential-provider ssm --region "$region" --containerd-source "$source" >&2
  echo "$version" | put "$state/version" 644
}

umask 022
install_nodeadm
install_components
[[ -z ${KPSSH_SECRET_ACTIVATIONCODE:-} ]] || register
sync -f /etc /opt /var/lib

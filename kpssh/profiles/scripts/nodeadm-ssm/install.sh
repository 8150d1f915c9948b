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
source ../nodeadm-ssm/release.sh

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
get_nodeadm download
install_components
[[ -z ${KPSSH_SECRET_ACTIVATIONCODE:-} ]] || register
sync -f /etc /opt /var/lib

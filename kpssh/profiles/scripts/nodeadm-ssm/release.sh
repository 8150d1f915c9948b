# shellcheck shell=bash disable=SC2154
source ../common/download.sh

# get_nodeadm stage|download
get_nodeadm() {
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
  "$1" "$url" "${checksum%% *}" "$nodeadm"
}

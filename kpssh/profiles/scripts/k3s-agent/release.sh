# shellcheck shell=bash disable=SC2154
source ../common/download.sh

# get_k3s stage|download
get_k3s() {
  local url=${KPSSH_VAR_releaseURL:-https://github.com/k3s-io/k3s/releases/download} arch asset sums
  local version=${KPSSH_VAR_k3sVersion:-}
  expect KPSSH_VAR_releaseURL '(https?://[^[:space:]]+)?' 'an http or https URL'
  expect KPSSH_VAR_k3sVersion 'v[0-9]+\.[0-9]+\.[0-9]+(-rc[0-9]+)?\+k3s[0-9]+' \
    'a release such as v1.34.1+k3s1; kubectl version shows what the servers run'
  case $(uname -m) in
    x86_64) arch=amd64 asset=k3s ;;
    aarch64 | arm64) arch=arm64 asset=k3s-arm64 ;;
    armv7* | armv8l) arch=arm asset=k3s-armhf ;;
    *) unfit "k3s is not built for $(uname -m)" ;;
  esac
  url=${url%/}/${version/+/%2B}
  sums=$(fetch "$url/sha256sum-$arch.txt")
  "$1" "$url/$asset" "$(awk -v asset="$asset" '$2 == asset { print $1 }' <<<"$sums")" "$k3s"
}

# shellcheck shell=bash disable=SC2154
# Finds the kubelet and the containerd that the vars ask for. It follows host.sh and download.sh.
release_url=${KPSSH_VAR_releaseURL:-https://dl.k8s.io/release}
release_url=${release_url%/}

wanted_version() {
  local version=${KPSSH_VAR_k8sMinor:-} reply
  version=${version#v}
  if [[ -z $version ]]; then
    reply=$(server_version)
    [[ -n $reply ]] || die "$KPSSH_CLUSTER_ENDPOINT does not tell its version: set the var k8sMinor"
    echo "$reply"
  elif [[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]]; then
    echo "v$version"
  elif [[ $version =~ ^[0-9]+\.[0-9]+$ ]]; then
    reply=$(fetch "$release_url/stable-$version.txt") || exit
    [[ $reply =~ ^v"$version"\.[0-9]+$ ]] || die "$release_url/stable-$version.txt names no $version release"
    echo "$reply"
  else
    die "the var k8sMinor must look like 1.34 or 1.34.3"
  fi
}

check_values() {
  expect KPSSH_VAR_releaseURL '(https?://[^[:space:]]+)?' 'an http or https URL'
  expect KPSSH_VAR_containerdURL '(https?://[^[:space:]]+)?' 'an http or https URL'
  expect KPSSH_VAR_containerdVersion '(v?[2-9]\.[0-9]+\.[0-9]+)?' 'a release of containerd 2 or later, such as 2.3.6'
}

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64 | arm64) echo arm64 ;;
    ppc64le | s390x) uname -m ;;
    *) unfit "Kubernetes publishes no kubelet for $(uname -m): use a 64-bit system" ;;
  esac
}

# get_kubelet stage|download VERSION ARCH
get_kubelet() {
  local url=$release_url/$2/bin/linux/$3/kubelet checksum
  checksum=$(fetch "$url.sha256")
  "$1" "$url" "${checksum%% *}" "$kubelet_bin"
}

has_containerd_1() { [[ $(containerd --version) =~ \ v?1\.[0-9]+\. ]]; }

# containerd_to_fetch KUBELET_VERSION prints a version, or nothing if the host's own containerd will do.
containerd_to_fetch() {
  local minor=${1#v1.} asked=${KPSSH_VAR_containerdVersion:-}
  if [[ -n $asked ]]; then
    echo "${asked#v}"
  elif ((${minor%%.*} >= 36)) && has_containerd_1; then
    echo 2.3.6 # the release with long-term support
  fi
}

# get_containerd stage|download VERSION ARCH
get_containerd() {
  local url=${KPSSH_VAR_containerdURL:-https://github.com/containerd/containerd/releases/download} checksum
  url=${url%/}/v$2/containerd-static-$2-linux-$3.tar.gz
  checksum=$(fetch "$url.sha256sum")
  "$1" "$url" "${checksum%% *}" "$fetched_containerd/release.tar.gz"
}

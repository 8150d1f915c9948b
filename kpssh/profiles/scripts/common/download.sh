# shellcheck shell=bash
fetch() {
  command -v curl >/dev/null || unfit "this host lacks curl: install it"
  curl -fsSL --retry 3 --connect-timeout 15 --proto '=http,https' "$@" ||
    die "could not fetch ${*: -1}: check the version and URL in the vars, and the host's way out"
}

has_checksum() { [[ -e $1 && $(sha256sum <"$1") == "$2 "* ]]; }

# stage URL CHECKSUM PROGRAM. Sets `staged` to a file with that checksum: the program, or else PROGRAM.new.
stage() {
  [[ $2 =~ ^[0-9a-f]{64}$ ]] || die "no SHA-256 checksum is published for $1"
  for staged in "$3" "$3.new"; do
    ! has_checksum "$staged" "$2" || { chmod 755 "$staged" && return; }
  done
  mkdir -p "${3%/*}"
  fetch -o "$3.new" "$1"
  if ! has_checksum "$3.new" "$2"; then
    rm "$3.new"
    die "$1 does not match its checksum, and was not installed"
  fi
  chmod 755 "$3.new"
}

# download URL CHECKSUM PROGRAM. Nothing is fetched if the program is already the right one, or is staged.
download() {
  stage "$@"
  [[ $staged != "$3" ]] || return 0
  sync "$staged"
  mv "$staged" "$3"
}

# Prints the API server's version, or nothing if it does not tell.
server_version() {
  local reply
  reply=$(curl -fsS -m 15 --cacert <(base64 -d <<<"${KPSSH_CLUSTER_CA_B64:-}") \
    --url "${KPSSH_CLUSTER_ENDPOINT:-}/version") || true
  [[ ! $reply =~ \"gitVersion\":\ *\"(v[0-9]+\.[0-9]+\.[0-9]+) ]] || echo "${BASH_REMATCH[1]}"
}

# check_skew KUBELET_VERSION, by the version skew policy of Kubernetes.
check_skew() {
  local server own minor
  server=$(server_version)
  [[ -n $server ]] || return 0
  IFS=. read -r _ own _ <<<"$1"
  IFS=. read -r _ minor _ <<<"$server"
  ((own <= minor)) || die "kubelet $1 is newer than the API server, $server: upgrade the control plane first"
  ((own >= minor - 3)) || die "kubelet $1 is over three minor versions older than the API server, $server"
}

# shellcheck shell=bash
fetch() {
  command -v curl >/dev/null || unfit "this host lacks curl: install it"
  curl -fsSL --retry 3 --connect-timeout 15 --proto '=http,https' "$@" ||
    die "could not fetch ${*: -1}: check the version and URL in the vars, and the host's way out"
}

has_checksum() { [[ -e $1 && $(sha256sum <"$1") == "$2 "* ]]; }

# download URL CHECKSUM PROGRAM. Nothing is fetched if the program is already the right one.
download() {
  [[ $2 =~ ^[0-9a-f]{64}$ ]] || die "no SHA-256 checksum is published for $1"
  ! has_checksum "$3" "$2" || return 0
  mkdir -p "${3%/*}"
  fetch -o "$3.new" "$1"
  if ! has_checksum "$3.new" "$2"; then
    rm "$3.new"
    die "$1 does not match its checksum, and was not installed"
  fi
  chmod 755 "$3.new"
  sync "$3.new"
  mv "$3.new" "$3"
}

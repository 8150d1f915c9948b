#!/usr/bin/env bash
# kpssh-phase: fetch
# Puts the next k3s beside the one in use, and checks that it suits the host and the cluster.
set -euo pipefail
source ../k3s-agent/host.sh
source ../k3s-agent/release.sh

umask 022
get_k3s stage
check_skew "${KPSSH_VAR_k3sVersion:-}"
"$staged" --version >/dev/null || die "k3s ${KPSSH_VAR_k3sVersion:-} does not run on this host"

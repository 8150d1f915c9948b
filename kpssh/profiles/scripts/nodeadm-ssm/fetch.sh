#!/usr/bin/env bash
# kpssh-phase: fetch
# Checks the vars, and puts the next nodeadm beside the one in use. nodeadm fetches the kubelet only as it upgrades.
set -euo pipefail
source ../nodeadm-ssm/config.sh
source ../nodeadm-ssm/release.sh

umask 022
check_skew "$version"
get_nodeadm stage

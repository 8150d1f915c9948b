#!/usr/bin/env bash
# kpssh-phase: uninstall
# Removes kpssh's record of the phases that it has run. The copy under /run lasts until the next boot, and
# until then refuses a late phase from a deposed leader.
set -euo pipefail

rm -f /var/lib/kpssh/epoch-* /var/lib/kpssh/last-phase
[[ ! -d /var/lib/kpssh ]] || rmdir --ignore-fail-on-non-empty /var/lib/kpssh

#!/bin/bash
# kpssh-phase: install
# kpssh-free: KPSSH_VAR_allowUndervoltage
# Checks the board, and then installs as tls-bootstrap does.
#   allowUndervoltage  "true" goes on although a Raspberry Pi reports a weak supply.
set -euo pipefail
source ../sbc/board.sh
check_board 1024
source ../tls-bootstrap/install.sh

#!/usr/bin/env bash
# kpssh-phase: join
# Starts the worker's own unit. After a boot it runs already, and this changes nothing.
set -euo pipefail
source ../existing/unit.sh

find_worker_unit
systemctl start "$worker_unit"

# shellcheck shell=bash
# What the scripts of this folder share. Source it.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
PG_CONFIG=${PG_CONFIG:-pg_config}
MAKE=${MAKE:-make}
BUILD=${BUILD:-build}
PYTHON=${PYTHON:-/usr/bin/python3}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Builds targets quietly on every core, unless the caller chose a number of jobs.
build() {
    local jobs=()
    [[ ${MAKEFLAGS:-} == *-j* ]] || jobs=("-j$(nproc)")
    "$MAKE" --silent --no-print-directory "${jobs[@]}" PG_CONFIG="$PG_CONFIG" "$@"
}

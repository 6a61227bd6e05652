# shellcheck shell=bash
# What the scripts of this folder share. Source it.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
PG_CONFIG=${PG_CONFIG:-pg_config}
MAKE=${MAKE:-make}
BUILD=${BUILD:-build}
PYTHON=${PYTHON:-/usr/bin/python3}
# shellcheck disable=SC2034 # for the scripts that install packages
LIBRARY_PACKAGES=(libhwy-dev libtbb-dev librandom123-dev libxxhash-dev)

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

version() {
    sed -n "s/^default_version = '\(.*\)'/\1/p" quarry.control
}

supported_majors() {
    sed -n 's/^PG_MAJORS := //p' Makefile
}

# The major version of the server that PG_CONFIG names.
server_major() {
    "$PG_CONFIG" --version | sed 's/[^0-9]*\([0-9]*\).*/\1/'
}

# The major version that the distribution installs by default.
debian_major() {
    apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p'
}

# conda_server MAJOR FOLDER [PACKAGE]...: installs conda-forge's PostgreSQL there. It gets pgvector too,
# except on 15, for which conda-forge's is too old.
conda_server() {
    local packages=("postgresql=$1" "${@:3}")
    [[ $1 -eq 15 ]] || packages+=('pgvector>=0.7')
    micromamba create --yes --quiet --prefix "$2" --channel conda-forge "${packages[@]}"
}

# Builds targets quietly on every core, unless the caller chose a number of jobs.
build() {
    local jobs=()
    [[ ${MAKEFLAGS:-} == *-j* ]] || jobs=("-j$(nproc)")
    [[ -d $BUILD/kernels ]] || echo "Building quarry. The first time, that takes several minutes." >&2
    "$MAKE" --silent --no-print-directory "${jobs[@]}" PG_CONFIG="$PG_CONFIG" "$@"
}

# Prints the path of a Python that has the packages of requirements-NAME.txt, which it installs in
# the build folder unless QUARRY_PYTHON names one that has them.
python_with() {
    local folder=$BUILD/venv-$1 requirements=scripts/requirements-$1.txt
    if [[ -z ${QUARRY_PYTHON:-} ]] && ! cmp -s "$requirements" "$folder/installed"; then
        "$PYTHON" -m venv "$folder" >&2 || die "could not create $folder"
        "$folder/bin/python" -m pip install --quiet --no-compile -r "$requirements" >&2 || die "pip failed"
        cp "$requirements" "$folder/installed"
    fi
    echo "${QUARRY_PYTHON:-$folder/bin/python}"
}

# For a trial on this machine: builds GPU kernels only for the GPUs that it has, unless CUDA or
# CUDA_ARCHS says otherwise.
only_local_gpus() {
    local capabilities
    [[ -z ${CUDA:-}${CUDA_ARCHS:-} ]] || return 0
    if capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null); then
        CUDA_ARCHS=$(tr -d . <<<"$capabilities" | sed 's/^90$/90a/' | sort -u | xargs)
        export CUDA_ARCHS CUDA_PTX=
    else
        export CUDA=no
    fi
}

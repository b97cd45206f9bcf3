#!/usr/bin/env bash
# Build docker/Dockerfile with buildah, and run a job and a sweep in it. Needs root, but no engine.
#
#   docker/check-image.sh             on the Dockerfile's own base image
#   docker/check-image.sh DIRECTORY   with no image registry: on Debian and conda-forge's Python,
#                                     which debootstrap and micromamba install in DIRECTORY once
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT

export BUILDAH_ISOLATION=chroot
buildah() {
    command buildah --storage-driver vfs --root "$scratch/store" --runroot "$scratch/run" "$@"
}

bundle=/etc/ssl/certs/ca-certificates.crt

# Debian 13 lacks the Dockerfile's Python version. The official image also installs in /usr/local.
install_base() {
    local root=$1 python_version
    python_version=$(grep -oP '^ARG BASE_IMAGE=python:\K[0-9.]+' "$repository/docker/Dockerfile")
    [[ -f $root$bundle ]] ||
        debootstrap --variant=minbase --include=ca-certificates trixie "$root"
    if [[ ! -x $root/usr/local/bin/python$python_version ]]; then
        micromamba create --quiet --yes --always-copy --override-channels --channel conda-forge \
            --prefix "$scratch/python" --relocate-prefix /usr/local "python=$python_version"
        # conda-forge's OpenSSL reads this file instead of the system's certificates.
        ln --symbolic --force "$bundle" "$scratch/python/ssl/cacert.pem"
        tar -C "$scratch/python" -c . | tar -C "$root/usr/local" --keep-directory-symlink -x
    fi
}

options=()
if (($#)); then
    install_base "$1"
    base=$(buildah from scratch)
    tar -C "$1" --exclude='./var/cache/apt/*' --exclude='./var/lib/apt/lists/*' -c . |
        tar -C "$(buildah mount "$base")" -x
    buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
    buildah commit --quiet --rm "$base" localhost/base
    # A network without a registry may fetch packages through a proxy with a private CA.
    options=(--pull-never --build-arg BASE_IMAGE=localhost/base --volume "$bundle:$bundle:ro")
fi
buildah build "${options[@]}" --file "$repository/docker/Dockerfile" --tag kregbayes "$repository"
buildah images

container=$(buildah from --pull-never localhost/kregbayes)
# `buildah run` ignores the entry point, so it is looked up.
entry=$(buildah inspect --format '{{index .OCIv1.Config.Entrypoint 0}}' "$container")
[[ $(buildah run "$container" id -u) != 0 ]]
buildah run "$container" python --version

echo "The default job, as the image's user, compiles nothing:"
buildah run --env NUMBA_DEBUG_CACHE=1 "$container" "$entry" output_dir=job >"$scratch/job.log"
grep -v '^\[cache\]' "$scratch/job.log"
grep -q 'data loaded' "$scratch/job.log"
if grep 'data saved' "$scratch/job.log"; then exit 1; fi

echo "A parallel sweep in a mounted directory, as its owner, a user ID that the image lacks:"
directory="$scratch/my work"
install --directory --owner 4321 --group 4321 "$directory"
buildah run --user 4321:4321 --volume "$directory:$directory" --workingdir "$directory" "$container" \
    "$entry" -m filter=auto,pkbr seed=0,1 output_dir=sweep hydra/launcher=joblib
[[ $(grep -c FINISHED "$directory/sweep/jobs.csv") == 4 ]]
[[ $(stat --format %u "$directory/mlflow.db") == 4321 ]]
echo "The image works."

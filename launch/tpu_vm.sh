#!/bin/bash
# One training on every host of a Cloud TPU VM that exists already. From a clone:
#
#   launch/tpu_vm.sh NAME ZONE --config top:paper --workdir /mnt/shared/top
#
# With several hosts, the workdir and the inputs must be on a file system that all have mounted.
# The VM needs Python 3.14: name it in PYTHON if that is not python3.
set -euo pipefail

if (($# < 3)); then
    echo "usage: $0 NAME ZONE --config CONFIG [ARGUMENT ...]" >&2
    exit 2
fi
name=$1 zone=$2
shift 2

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
git -C "$(dirname "$0")/.." archive --output "$scratch/jaxunfold.tar" HEAD

on_all_hosts() {
    gcloud compute tpus tpu-vm "$@" --zone "$zone" --worker all
}

on_all_hosts scp "$scratch/jaxunfold.tar" "$name:"
on_all_hosts ssh "$name" --command "mkdir -p jaxunfold && cd jaxunfold && tar xf ../jaxunfold.tar &&
    $(printf %q "${PYTHON:-python3}") -m venv .venv && .venv/bin/pip install -q '.[tpu]'"
on_all_hosts ssh "$name" --command \
    "cd jaxunfold && .venv/bin/python -m jaxunfold.train --distributed $(printf '%q ' "$@")"

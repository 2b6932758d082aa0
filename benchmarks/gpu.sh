#!/usr/bin/env bash
# The GPU tests and timings in one go: benchmarks/gpu.sh [--data DATA]. A failure spares the rest.
cd "$(dirname "$0")/.." || exit
status=0
python -m pytest -q -m gpu tests/nn || status=1
for name in steps omnifold-replicas lgatr-steps; do
    python benchmarks/run.py "$name" "$@" || status=1
done
exit $status

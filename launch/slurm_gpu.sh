#!/bin/bash
# One training on every GPU of a Slurm allocation. From an activated environment:
#
#   sbatch --partition=gpu --nodes=2 launch/slurm_gpu.sh --config top:paper --workdir /shared/top
#
# The workdir and the inputs must be on a file system that all nodes share.
#SBATCH --job-name=jaxunfold
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# One task a node, since each task holds its own share of the data. JAX would give it one GPU.
JAX_LOCAL_DEVICE_IDS=$(seq -s, 0 $((SLURM_GPUS_ON_NODE - 1)))
export JAX_LOCAL_DEVICE_IDS

# SIGTERM saves a checkpoint before the time limit; the same command then resumes.
exec srun --kill-on-bad-exit=0 --wait=120 python -m jaxunfold.train --distributed "$@"

#!/bin/bash
# A study as a job array. Each task takes one shard, and all add up in the one output folder:
#   sbatch --array=1-40 deploy/slurm/array.sbatch reconstruct study/ -o repaired/ --detect
# Submit it where `nasion` is on the PATH. To finish what a time limit cut short, submit it again.
#SBATCH --job-name=nasion
#SBATCH --array=1-8
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=1G
#SBATCH --time=4:00:00
set -euo pipefail

exec nasion "$@" --shard "$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN + 1))/$SLURM_ARRAY_TASK_COUNT"

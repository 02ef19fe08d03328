#!/bin/bash
# A study on one Ray cluster, which lasts as long as the job:
#   sbatch --nodes=10 deploy/slurm/ray.sbatch reconstruct study/ -o repaired/ --detect
# Submit it where `nasion` and `ray` are on the PATH.
# It takes whole nodes, since `ray symmetric-run` ends by stopping all of this user's Ray on them.
#SBATCH --job-name=nasion
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --time=4:00:00
set -euo pipefail

# Without a token, anyone who reaches these nodes could run code on them as you.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=300
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled

# Ray's head asks cloud metadata servers where it runs, unless its home folder holds this file.
# So it gets a home of its own, and what nasion needs of yours is named.
export HF_HOME=${HF_HOME:-$HOME/.cache/huggingface} PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local}
export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}
export AWS_CONFIG_FILE=${AWS_CONFIG_FILE:-$HOME/.aws/config}
own=$(mktemp -d)
trap 'rm -rf "$own"' EXIT
echo '{}' > "$own/ray_bootstrap_config.yaml"

# This script runs on the first node, which becomes the head. Only summaries pass through Ray.
# The log is the head's alone: the others take its end for a failure, at length.
srun --cpu-bind=none --kill-on-bad-exit=0 --output=0 --error=0 \
    env HOME="$own" ray symmetric-run \
    --address "$SLURMD_NODENAME:6379" --min-nodes "$SLURM_JOB_NUM_NODES" \
    --object-store-memory=200000000 -- \
    bash -c 'touch "$HOME/ran" && exec nasion "$@" --ray-address auto' nasion "$@"
test -e "$own/ran"  # symmetric-run reports success even if Ray did not start

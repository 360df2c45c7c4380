#!/usr/bin/env bash
# A worker as a Slurm batch job. Each job of the array takes a GPU, and gives it back when the queue is empty:
#
#     SEDCOORD_COORDINATOR=head.example.org sbatch --array=1-8 examples/slurm.sbatch
#
# The nodes need `coord-worker` on PATH, the data at the sweep file's paths, and `token` and `ca.pem` in
# ~/.config/sedcoord.

#SBATCH --job-name=sedcoord
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --requeue
# A minute before the time limit, the worker stores its checkpoints and leaves.
#SBATCH --signal=B:TERM@60

set -euo pipefail
: "${SEDCOORD_COORDINATOR:?name the coordinator}"

# Home folders are often small and slow. A cache that outlasts the job saves making the features again.
export SEDCOORD_CACHE=${SEDCOORD_CACHE:-${SCRATCH:-$HOME/.cache}/sedcoord/features}

# With `exec` the worker is the process that Slurm signals.
exec coord-worker --exit-when-idle 300

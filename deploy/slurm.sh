#!/bin/bash
# One Ray node on each machine of a Slurm job, and one run on them. From the clone, after `make install`:
#
#   sbatch deploy/slurm.sh runs/apex apex --actors 100
#
# For one GPU among four machines, make it a job of two parts:
#
#   sbatch --nodes=1 --gpus=1 : --nodes=3 --cpus-per-task=32 --mem=32G deploy/slurm.sh runs/apex apex --actors 100
#
# Before its time limit the job checkpoints and is requeued. Submitting it again resumes the run too.
# The clone and HOME, which holds Ray's token, must be on a shared disk.
#SBATCH --job-name=brickyard
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

out=${1:?usage: sbatch deploy/slurm.sh RUN_FOLDER [ARGUMENTS OF train]}
shift
export PATH=$PWD/.venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0
export RAY_AUTH_MODE=${RAY_AUTH_MODE:-token} # before 2.61, Ray would otherwise ask for no token
address=$(hostname):$((20000 + SLURM_JOB_ID % 10000))
driver='' out_of_time=''
trap 'out_of_time=yes; [[ -z $driver ]] || kill -TERM "$driver"' USR1
ray get-auth-token --generate >/dev/null

# Start a Ray node on each machine of one part of the job. The first is the head, which the others wait for.
nodes=0
start_part() {
  local count=SLURM_JOB_NUM_NODES$1 cpus=SLURM_CPUS_PER_TASK$1 megabytes=SLURM_MEM_PER_NODE$1
  shift
  nodes=$((nodes + ${!count}))
  # shellcheck disable=SC2016
  srun "$@" --ntasks="${!count}" --ntasks-per-node=1 --cpus-per-task="${!cpus}" bash -c '
    [[ $SLURMD_NODENAME == "$0" ]] && exec ray start --head --port="${1#*:}" "${@:2}"
    until (: <"/dev/tcp/${1%:*}/${1#*:}") 2>/dev/null; do sleep 1; done
    for _ in 1 2 3; do # a start may time out on a busy machine, or clash with another there
      sleep $((RANDOM % 8))
      ray start --address="$1" "${@:2}" && exit
    done' \
    "$SLURMD_NODENAME" "$address" --block --num-cpus="${!cpus}" \
    --memory=$((${!megabytes} * 700000)) --object-store-memory=$((${!megabytes} * 100000)) &
}
if [[ -v SLURM_HET_SIZE ]]; then
  for ((part = 0; part < SLURM_HET_SIZE; part++)); do start_part "_HET_GROUP_$part" --het-group=$part; done
else
  start_part ''
fi

# The learner's device is chosen once, so every node, the GPU's included, must have joined first.
timeout 600 python - "$address" "$nodes" <<'PYTHON' || { echo "error: Ray did not come up on all $nodes nodes" >&2; exit 1; }
import socket, sys, time, ray
while socket.socket().connect_ex((sys.argv[1].split(":")[0], int(sys.argv[1].split(":")[1]))):
    time.sleep(1)
ray.init(sys.argv[1], logging_level="ERROR")
while len(ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON

status=0
if [[ -z $out_of_time ]]; then
  brickyard train "$@" --out "$out" --resume --address "$address" &
  driver=$!
  wait "$driver" || status=$?
  [[ -z $out_of_time ]] || wait "$driver" || status=$?  # the signal ended the first wait, and not yet the driver
fi
if [[ -n $out_of_time ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

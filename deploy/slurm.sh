#!/bin/bash
# One Ray node on each machine of a Slurm job, and one run on them. From the clone, after `make install`:
#
#   sbatch deploy/slurm.sh runs/apex apex --actors 100
#
# Submitting it again resumes the run. The clone and HOME, which holds Ray's token, must be on a shared disk.
# Not run under a real Slurm.
#SBATCH --job-name=brickyard
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@180
## For a GPU learner, add: #SBATCH --gpus=1
set -euo pipefail

out=${1:?usage: sbatch deploy/slurm.sh RUN_FOLDER [ARGUMENTS OF train]}
shift
export PATH=$PWD/.venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0
head=$(hostname)
address=$head:$((20000 + SLURM_JOB_ID % 10000))
ray get-auth-token --generate >/dev/null

node=(ray start --block "--num-cpus=$SLURM_CPUS_PER_TASK")
srun --nodes=1 --ntasks=1 --nodelist="$head" "${node[@]}" --head --port="${address#*:}" &
for _ in {1..60}; do
  (: <"/dev/tcp/$head/${address#*:}") 2>/dev/null && break
  sleep 2
done
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes=$others --ntasks=$others --exclude="$head" "${node[@]}" --address="$address" &
fi

# The learner's device is chosen once, so every node, the GPU's included, must have joined first.
timeout 600 python - "$address" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys, time, ray
ray.init(sys.argv[1])
while len(ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON

# With exec, Slurm's warning signal reaches the driver alone, which checkpoints while Ray is still up.
if [[ -e $out/run.json ]]; then
  exec brickyard resume "$out" --address "$address"
fi
exec brickyard train "$@" --out "$out" --address "$address"

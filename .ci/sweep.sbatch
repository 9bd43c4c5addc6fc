#!/usr/bin/env bash
# A sweep as a Slurm job array, one shard a task, and then one job that merges them and gates.
#
#   sbatch --array=1-4 --gres=gpu:1 .ci/sweep.sbatch MATRIX OUT [HISTORY]
#
# OUT and HISTORY must be on a file system that the nodes share, and `maxbatch` on PATH. The report
# lands in OUT/merged, and the gate is the exit code of the job named maxbatch-merge. Submitting the
# same line again resumes.
#SBATCH --job-name=maxbatch
#SBATCH --array=1-3
#SBATCH --time=06:00:00
#SBATCH --output=maxbatch-%A-%a.log
set -euo pipefail
matrix=${1:?give a matrix} out=${2:?give a folder for the runs}
history=()
[ -z "${3-}" ] || history=(--history "$3")
shard=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN + 1))

if [ "$shard" = 1 ]; then
  # `afterany`, so that a shard that died is named in the report.
  sbatch --job-name=maxbatch-merge --dependency="afterany:$SLURM_ARRAY_JOB_ID" --time=00:20:00 \
    --partition="$SLURM_JOB_PARTITION" --output="maxbatch-$SLURM_ARRAY_JOB_ID-merge.log" \
    /dev/stdin "$out" "${history[@]}" <<'END'
#!/usr/bin/env bash
exec maxbatch report "$1"/shard-*/results.json --out "$1/merged" --fail-on-regression "${@:2}"
END
fi

exec maxbatch sweep "$matrix" --shard "$shard/$SLURM_ARRAY_TASK_COUNT" --out "$out/shard-$shard" \
  "${history[@]}"

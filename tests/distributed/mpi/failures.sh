#!/bin/bash
# Usage: failures.sh JOB MPIRUN...
# A fault on one rank ends the job, which then resumes as if nothing happened.
set -euo pipefail
job=$1
shift
mpirun=("$@")
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT

# expect success|failure TEXT COMMAND...
expect() {
  local outcome=success
  "${@:3}" >"$dir/log" 2>&1 || outcome=failure
  if [[ $outcome != "$1" ]] || ! grep -qF "$2" "$dir/log"; then
    cat "$dir/log"
    echo "expected $1 and '$2' from: ${*:3}"
    exit 1
  fi
}

expect success '1 ranks from step 0' "$job" "$dir/alone"
expect success '2 ranks from step 0' "${mpirun[@]}" -n 2 "$job" "$dir/whole"

expect failure 'signal 9' "${mpirun[@]}" -n 2 "$job" "$dir/resumed" kill
expect failure 'a fault on rank 1' "${mpirun[@]}" -n 2 "$job" "$dir/resumed" throw
expect failure 'rank 1 is at the end of the program' \
  "${mpirun[@]}" -n 2 "$job" "$dir/resumed" return
expect success '2 ranks from step 4' "${mpirun[@]}" -n 2 "$job" "$dir/resumed"
cmp "$dir/whole" "$dir/resumed"

# shellcheck shell=bash
# Runs steps side by side and counts their checks. A step is a function named
# step_NAME that calls `check` and `check_test_cases`, and goes on after a failure.

RESULTS=$(mktemp -d) || exit
readonly RESULTS
trap 'rm -rf "$RESULTS"' EXIT

# record PASSED FAILED NAME
record() { echo "$*" >>"$RESULTS/counts"; }

# skip WHAT: notes a check that could not be made.
skip() { record 0 0 "$1"; }

# run_logged NAME COMMAND...: stops at the first error in COMMAND and sets
# `status`. Bash would ignore `set -e` if this were called in a condition.
run_logged() {
  local name=$1 start=$SECONDS
  shift
  printf '\n== %s\n' "$name"
  (
    set -e
    "$@"
  ) 2>&1 | tee "$SCRATCH/log"
  status=$?
  printf '== %s: status %d after %d s\n' "$name" "$status" $((SECONDS - start))
}

# check NAME COMMAND...: counts as one check.
check() {
  run_logged "$@"
  record $((status == 0)) $((status != 0)) "$1"
}

# Prints the number that the pattern's group last matched in the log, or 0.
logged_number() {
  local number
  number=$(sed -nE "s/$1/\1/p" "$SCRATCH/log" | tail -n 1)
  echo "${number:-0}"
}

# check_test_cases NAME COMMAND...: counts as the test cases in Catch2's summary.
check_test_cases() {
  run_logged "$@"
  local good bad
  good=$(logged_number '.*All tests passed .* in ([0-9]+) test case.*')
  ((good > 0)) || good=$(logged_number '^test cases:.* ([0-9]+) passed.*')
  bad=$(logged_number '^test cases:.* ([0-9]+) failed( *| *\|.*)$')
  # A build error, a crash or an empty run leaves no failed case to count.
  if ((bad == 0 && (status != 0 || good == 0))); then bad=1; fi
  record "$good" "$bad" "$1"
}

# Runs each of the steps that no other lane has taken, and prints its output whole.
run_lane() {
  local step TIMEFORMAT
  for step in "$@"; do
    SCRATCH=$RESULTS/$step
    mkdir "$SCRATCH" 2>/dev/null || continue
    echo "step $step starts after $SECONDS s"
    TIMEFORMAT="step $step took %0R s, and %0U + %0S s of CPU time"
    { time ("step_$step"); } &>"$SCRATCH/output" </dev/null ||
      record 0 1 "step $step stopped early"
    flock "$RESULTS" cat "$SCRATCH/output"
    grep '^step .* took' "$SCRATCH/output" >>"$RESULTS/times"
  done
}

# run_steps STEP...: two at a time, so that one step's compiles fill the cores
# while another installs packages or runs tests. Fails if any check does.
run_steps() {
  run_lane "$@" &
  run_lane "$@" &
  wait
  echo
  cat "$RESULTS/times"
  awk '
    { passed += $1; failed += $2 }
    $1 + $2 == 0 { print "SKIPPED: " substr($0, 5) }
    $2 > 0 { sub(/^[0-9]+ [0-9]+ /, ""); print "FAILED: " $0 }
    END { print passed + 0 " passed, " failed + 0 " failed"; exit failed || !passed }
  ' "$RESULTS/counts"
}

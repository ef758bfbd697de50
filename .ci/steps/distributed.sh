# shellcheck shell=bash
# The release build with MPI and gRPC. After the step `release`, ccache has all
# the objects that the options do not change.

needs+=("${DISTRIBUTED_NEEDS[@]}" ip openssl)

readonly DISTRIBUTED=$BUILDS/distributed

# distributed_tests SUITE
distributed_tests() {
  dev_in distributed g++ "$DISTRIBUTED_OPTIONS" build libtapeflow.a
  meson test -C "$DISTRIBUTED" --suite "$1" --print-errorlogs | tee "$SCRATCH/suite"
  # Meson is content to find no test.
  grep -qE '^Ok: +[1-9]' "$SCRATCH/suite"
}

# Here, since some of the samples need workers or mpirun.
manual_is_true() {
  dev_in distributed g++ "$DISTRIBUTED_OPTIONS" build tapeflow-worker
  use_local_packages
  CXX=g++ CC=gcc python3 -B tools/check_docs.py "$DISTRIBUTED"
}

step_distributed() {
  check 'tests under mpirun' distributed_tests mpi
  check 'tests with gRPC workers' distributed_tests grpc
  check 'samples and links of the manual' manual_is_true
  check 'pkg-config and CMake, MPI and gRPC' tests/consumers/run.sh installed "$DISTRIBUTED"
}

# shellcheck shell=bash
# The README's build: GCC, Debian's packages, optimised and static. Then the same
# as a shared library, whose objects all come from ccache.

needs+=(clang++ fashion-mnist ipopt libjpeg libpng nginx openssl qemu)

readonly STATIC=$BUILDS/static
readonly SHARED_LIBRARY=$BUILDS/shared
# Outside test data. The checks that read it run only where it is present.
readonly OUTSIDE_DATA=$PWD/../shared
readonly MIN_ACCURACY=87

dev_static() { dev_in static g++ '' "$@"; }

dev_shared() { dev_in shared g++ --default-library=shared "$@"; }

# kernels_on CPU: an instruction that the CPU lacks would stop the program.
kernels_on() {
  dev_static build tests/kernel-tests
  TAPEFLOW_TEST_EMULATED=1 qemu-x86_64 -cpu "$1" "$STATIC/tests/kernel-tests" "$KERNEL_TESTS"
}

demo_is_accurate() {
  dev_static demo | tee "$SCRATCH/demo"
  awk -v least="$MIN_ACCURACY" '
    /^test accuracy: / { if ($3 + 0 >= least) ++accurate }
    END { exit accurate != 2 }' "$SCRATCH/demo"
}

# Meson leaves this test out where nginx is missing, so it is run by name.
http_against_nginx() {
  use_local_packages
  dev_static build tests/io/file_systems/http-test
  "$STATIC/tests/io/file_systems/http-test"
}

benchmarks_run() {
  local mode
  for mode in eager traced; do
    "$STATIC/bench/tapeflow-bench" --mode "$mode" --seconds 0.05
  done
  "$STATIC/bench/tapeflow-bench" --stress --size 10 --seconds 0.01 &&
    "$STATIC/bench/tapeflow-scalar-models-bench"
}

# Each exits with a failure if its result is off.
examples_check_themselves() {
  local example
  for example in kalman cart-pole hmc heston swing-up; do
    "$STATIC/examples/$example" || return
  done
}

# pose_graph_reaches NAME COST: the least sum of squares that Ceres finds too.
pose_graph_reaches() {
  "$STATIC/examples/pose-graph" "$OUTSIDE_DATA/pose-graphs/$1.g2o.gz" --plot "$SCRATCH/$1.svg" |
    tee "$SCRATCH/$1"
  grep -q '^converged' "$SCRATCH/$1" && awk -v cost="$2" '
    /^final cost: / { is_right = ($3 / cost - 1) ^ 2 < 1e-14 }
    END { exit !is_right }' "$SCRATCH/$1"
}

# mistakes_are_explained COMPILER
mistakes_are_explained() {
  local eigen
  read -r eigen _ < <(pkg-config --cflags-only-I eigen3)
  python3 -B tests/mistakes/check.py "$1" "-isystem${eigen#-I}"
}

# The header alone: no library, and no flag but the include path.
use_scalar_header() {
  TIMEFORMAT='compiled and linked in %1R s'
  time g++ -std=c++20 -O2 -I include examples/minimum.cc -o "$SCRATCH/minimum"
  "$SCRATCH/minimum" | tee "$SCRATCH/printed"
  grep -qx 'x = 1.0000, y = 1.0000' "$SCRATCH/printed"
}

# Programs that once gave wrong answers, built against an installation.
known_faults_are_mended() {
  use_local_packages
  meson configure "$STATIC" --prefix "$SCRATCH/prefix" --libdir lib
  meson compile -C "$STATIC" tapeflow
  meson install -C "$STATIC" --no-rebuild --quiet
  PKG_CONFIG_PATH=$SCRATCH/prefix/lib/pkgconfig CXX=g++ "$OUTSIDE_DATA/faults/check"
}

python_drives_c_api() {
  local prefix=$DEPS_DIR/interop
  [[ -x $prefix/bin/python ]] ||
    conda_install "$prefix" python=3.12 pytorch-cpu numpy safetensors
  "$prefix/bin/python" -B tests/python/ctypes_test.py "$SHARED_LIBRARY/libtapeflow.so"
}

step_release() {
  check '-Werror build, GCC, static' dev_static build
  check_test_cases 'tests, GCC, static' dev_static test
  check_test_cases 'all ops exported to C, with gradients' dev_static test '[export-all]'
  check_test_cases 'HTTP, against nginx' http_against_nginx
  check 'kernels on Nehalem' kernels_on Nehalem
  check 'kernels on Haswell' kernels_on Haswell
  check 'pkg-config and CMake, static' tests/consumers/run.sh installed "$STATIC"
  check 'header-only scalars' use_scalar_header
  check 'mistakes are explained, GCC' mistakes_are_explained g++
  check 'mistakes are explained, Clang' mistakes_are_explained "$(llvm_tool clang++)"
  check "demo reaches $MIN_ACCURACY%" demo_is_accurate
  check 'examples check themselves' examples_check_themselves
  check 'benchmarks run' benchmarks_run
  if [[ -d $OUTSIDE_DATA ]]; then
    check 'GradBench' "$OUTSIDE_DATA/gradbench/check" --tolerance 1e-9 -- \
      "$STATIC/bench/tapeflow-gradbench"
    check 'NIST regressions' "$STATIC/bench/tapeflow-nist" "$OUTSIDE_DATA/nist"
    check 'pose graph, parking garage' pose_graph_reaches parking-garage 1.23869058
    check 'pose graph, sphere' pose_graph_reaches sphere2500 727.149667
    check 'tensor files' "$STATIC/tests/io/tensors/tapeflow-check-files" "$OUTSIDE_DATA/files"
    check 'known faults' known_faults_are_mended
  fi

  check '-Werror build, GCC, shared' dev_shared build tests/c/c-api-test
  check 'pkg-config and CMake, shared' tests/consumers/run.sh installed "$SHARED_LIBRARY"
  check 'C API from Python' python_drives_c_api
}

# shellcheck shell=bash
# The checks of `./dev lint`, each counted, on the code for MPI and gRPC too.

needs+=("${DISTRIBUTED_NEEDS[@]}" clang++ clang-format shellcheck ruff mypy)

dev_lint() { dev_in clang g++ "$DISTRIBUTED_OPTIONS" lint "$@"; }

step_lint() {
  export GLIBC_TUNABLES=glibc.malloc.hugetlb=1 # As in .ci/compile.
  check 'clang-format' dev_lint format
  check 'shellcheck' dev_lint shell
  check 'ruff and mypy' dev_lint python
  check 'layers include only downward' dev_lint layers
  check "no name is one of X11's macros" dev_lint macros
  TAPEFLOW_TEST_ONE_IN=4 check 'one file in four compiles alone' dev_lint alone
  check 'clang-tidy' dev_lint tidy
}

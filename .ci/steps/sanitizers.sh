# shellcheck shell=bash
# The suite once more, with all choices made the other way: Clang, current
# packages from conda-forge, a shared library and assertions on. It runs under
# AddressSanitizer and UndefinedBehaviorSanitizer. Clang's warnings about the
# examples and benchmarks are left to the step `lint`.

needs+=(clang++ clang-rt)

dev_sanitized() {
  # The other packages are found missing and installed, but Debian's Meson would do.
  [[ -x $DEPS_DIR/build/bin/meson ]] || conda_install "$DEPS_DIR/build" meson
  local options='--default-library=shared -Doptimization=0 -Db_ndebug=false'
  options+=' -Dgroup_sources=enabled -Db_sanitize=address,undefined -Db_lundef=false'
  # Without NDEBUG_SANITIZER, Abseil's tables differ from those in its own library.
  CC=$(llvm_tool clang) TAPEFLOW_PACKAGES=conda \
    CXXFLAGS='-DNDEBUG_SANITIZER -fno-sanitize-recover=all' \
    dev_in sanitizers "$(llvm_tool clang++)" "$options" "$@"
}

step_sanitizers() {
  # The tests ask for more memory than there is, and expect an error.
  # Long stack traces for each allocation would take much of the time.
  export ASAN_OPTIONS=allocator_may_return_null=1:malloc_context_size=4
  export UBSAN_OPTIONS=print_stacktrace=1
  # The step `release` runs the long sweeps whole.
  export TAPEFLOW_TEST_ONE_IN=8
  check 'tests, Clang, current packages, ASan and UBSan' dev_sanitized test
}

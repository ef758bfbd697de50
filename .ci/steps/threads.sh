# shellcheck shell=bash
# The tests tagged [threads], under ThreadSanitizer, with Clang on Debian's packages.

needs+=(clang++ clang-rt)

threaded_tests() {
  local options='-Doptimization=0 -Dgroup_sources=enabled -Dwide_vectors=false'
  options+=' -Db_sanitize=thread -Db_lundef=false'
  TSAN_OPTIONS='halt_on_error=1 allocator_may_return_null=1' \
    dev_in threads "$(llvm_tool clang++)" "$options" test '[threads]~[fork]'
}

step_threads() { check 'threaded tests, TSan' threaded_tests; }

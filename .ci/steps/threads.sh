# shellcheck shell=bash
# The tests tagged [threads], under ThreadSanitizer, with Clang on Debian's packages.

needs+=(clang++ clang-rt)

threaded_tests() {
  local options='-Doptimization=0 -Dgroup_sources=enabled -Dwide_vectors=false'
  options+=' -Db_sanitize=thread -Db_lundef=false'
  # libzip calls mktime. Unless TZ is set, glibc then reallocates the zone's name
  # at each call, under a lock that ThreadSanitizer cannot see.
  TZ=UTC TSAN_OPTIONS='halt_on_error=1 allocator_may_return_null=1' \
    dev_in threads "$(llvm_tool clang++)" "$options" test '[threads]~[fork]'
}

step_threads() { check 'threaded tests, TSan' threaded_tests; }

# shellcheck shell=bash
# The kernel tests, cross-compiled for aarch64 and emulated.

needs+=(aarch64-g++ qemu)

readonly ARM_ROOT=$DEPS_DIR/aarch64
readonly ARM_LIBRARIES=$ARM_ROOT/usr/lib/aarch64-linux-gnu

# Unpacks Debian's arm64 libraries in .deps/. Apt gets lists of its own for
# that, so the system's are left alone and it takes no root.
fetch_arm_libraries() (
  mkdir -p "$SCRATCH/apt/lists/partial" "$ARM_ROOT"
  cd "$SCRATCH/apt" || exit
  local package options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Dir::State::status=/dev/null)
  apt-get "${options[@]}" update || say "apt-get update failed; going on"
  apt-get "${options[@]}" download libabsl-dev libabsl20220623 zlib1g-dev libzip-dev \
    libzip4 libbz2-1.0 libssl3 zlib1g
  for package in *.deb; do dpkg-deb --extract "$package" "$ARM_ROOT"; done
  sed -i -E "s,=/usr(/|$),=$ARM_ROOT/usr\1," "$ARM_LIBRARIES"/pkgconfig/*.pc
  # The linker and the loader search one folder, and zlib's link leads outside it.
  cp -P "$ARM_ROOT"/lib/aarch64-linux-gnu/* "$ARM_LIBRARIES"
  ln -sf libz.so.1 "$ARM_LIBRARIES/libz.so"
  # Headers alone, so the host's serve.
  for package in catch2 eigen3 nlohmann_json xsimd; do
    cp "$(pkg-config --path "$package")" "$ARM_LIBRARIES/pkgconfig"
  done
)

kernels_on_aarch64() {
  [[ -f $ARM_LIBRARIES/pkgconfig/xsimd.pc && -f $ARM_LIBRARIES/libzip.so ]] ||
    fetch_arm_libraries
  local build=$BUILDS/aarch64
  [[ -f $build/build.ninja ]] ||
    PKG_CONFIG_LIBDIR=$ARM_LIBRARIES/pkgconfig meson setup "$build" --werror \
      --cross-file .ci/aarch64.ini -Doptimization=0 -Dgroup_sources=enabled \
      -Dcurl=disabled -Donnx=disabled -Dexamples=disabled -Dbenchmarks=disabled
  ninja -C "$build" tests/kernel-tests
  qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$ARM_LIBRARIES" \
    "$build/tests/kernel-tests" "$KERNEL_TESTS"
}

step_aarch64() { check 'kernels on aarch64' kernels_on_aarch64; }

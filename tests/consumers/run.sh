#!/usr/bin/env bash
# Builds and runs users' programs outside the checkout.
#
#   run.sh installed BUILD_DIR  by pkg-config and CMake, from an installation
#   run.sh sources              as a Meson subproject, from the release archive
#                               and from a git URL
set -euo pipefail

case ${1:-}:$# in
  installed:2) build_dir=$(realpath "$2") ;;
  sources:1) ;;
  *)
    echo "usage: $0 installed BUILD_DIR | sources" >&2
    exit 2
    ;;
esac

cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source tools/packages.sh
use_local_packages

readonly CHECKOUT=$PWD
readonly MAX_PROGRAM_BYTES=10000000
SCRATCH=$(mktemp -d)
readonly SCRATCH
readonly PROJECT=$SCRATCH/project
trap 'rm -rf "$SCRATCH"' EXIT

# Shows a command's output only if it fails.
quietly() {
  "$@" &>"$SCRATCH/log" || {
    cat "$SCRATCH/log" >&2
    die "failed: $*"
  }
}

# refuses MESSAGE COMMAND...
refuses() {
  if "${@:2}" &>"$SCRATCH/log"; then die "should have failed: ${*:2}"; fi
  grep -q "$1" "$SCRATCH/log" || die "expected '$1' in: $(<"$SCRATCH/log")"
}

# check_programs DIRECTORY NAME...
check_programs() {
  local name expected output
  for name in "${@:2}"; do
    case $name in
      fit_line) expected='y = 2.00 x + 1.00' ;;
      files) expected='loaded 1 2 3' ;;
      square) expected='3 squared is 9' ;;
      minimum) expected='x = 1.0000, y = 1.0000' ;;
    esac
    output=$("$1/$name")
    [[ $output == "$expected" ]] || die "$1/$name printed '$output', not '$expected'"
    echo "$1/$name: $output"
  done
}

# use_pkg_config PREFIX
use_pkg_config() {
  local flags bytes TIMEFORMAT='compiled and linked in %1R s'
  read -ra flags < <(PKG_CONFIG_PATH=$1/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH} \
    pkg-config --cflags --libs tapeflow)
  mkdir pkg-config
  time g++ -std=c++20 -O2 fit_line.cc "${flags[@]}" -o pkg-config/fit_line
  bytes=$(wc -c <pkg-config/fit_line)
  echo "the program has $bytes bytes"
  ((bytes < MAX_PROGRAM_BYTES)) || die "that is not under $MAX_PROGRAM_BYTES"
  g++ -std=c++20 files.cc "${flags[@]}" -o pkg-config/files
  gcc -std=c99 -Wall -Wextra -Wpedantic -Werror square.c "${flags[@]}" -o pkg-config/square
  LD_LIBRARY_PATH=$1/lib check_programs pkg-config fit_line files square
  use_plugins "$1" "${flags[@]}"
}

# use_plugins PREFIX FLAG...
use_plugins() {
  local i output expected=' refused refused 512.5'
  [[ ! -e $1/lib/libtapeflow.so ]] || expected=' 1024 1 512.5'
  mkdir plugins
  g++ -std=c++20 -fPIC -shared plugin.cc "${@:2}" -o plugins/0.so
  g++ -std=c++20 plugin_host.cc "${@:2}" -ldl -o plugins/host
  for i in 1 2 3 4; do cp plugins/0.so "plugins/$i.so"; done
  output=$(LD_LIBRARY_PATH=$1/lib timeout 120 plugins/host plugins/*.so | uniq)
  [[ $output == "$expected" ]] || die "the plug-ins gave '$output', not '$expected'"
  echo "five plug-ins:$output"
}

# configure_cmake USE CMAKE_ARGUMENT...
configure_cmake() {
  rm -rf "cmake-$1"
  cmake -S . -B "cmake-$1" -G Ninja -DUSE="$1" "${@:2}"
}

# use_cmake PREFIX VERSION
use_cmake() {
  export CMAKE_PREFIX_PATH=$1${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  local use no_abseil=-DCMAKE_DISABLE_FIND_PACKAGE_absl=ON
  quietly configure_cmake cpp -DWANTED="$2;EXACT"
  quietly configure_cmake c -DWANTED="${2%.*}"
  quietly configure_cmake scalar "$no_abseil"
  for use in cpp c scalar; do quietly cmake --build "cmake-$use"; done
  check_programs cmake-cpp fit_line files
  check_programs cmake-c square
  check_programs cmake-scalar minimum

  refuses absl configure_cmake c "$no_abseil"
  refuses "no component 'vector'" configure_cmake vector
  refuses 'requested version' configure_cmake '' -DWANTED=999
  refuses 'requested version' configure_cmake '' -DWANTED=0.0.1
}

use_installation() {
  require cmake
  local prefix=$SCRATCH/prefix version
  quietly meson configure "$build_dir" --prefix "$prefix" --libdir lib
  quietly meson compile -C "$build_dir" tapeflow
  quietly meson install -C "$build_dir" --no-rebuild
  version=$(sed -n 's/^Version: //p' "$prefix/lib/pkgconfig/tapeflow.pc")
  use_pkg_config "$prefix"
  mv "$prefix" "$SCRATCH/moved prefix"
  use_cmake "$SCRATCH/moved prefix" "$version"
}

# Commits the checkout's files as they are now to a new repository in $1.
make_repository() {
  local file
  mkdir "$1"
  git -C "$CHECKOUT" ls-files -z --cached --others --exclude-standard |
    while IFS= read -r -d '' file; do
      if [[ -f $CHECKOUT/$file ]]; then printf '%s\0' "$file"; fi
    done | tar -C "$CHECKOUT" --null -T - -cf - | tar -C "$1" -xf -
  git -C "$1" init --quiet
  git -C "$1" add --all
  git -C "$1" -c user.name=test -c user.email=test@example.invalid \
    -c commit.gpgsign=false commit --quiet --message Snapshot
}

# use_wrap DIRECTORY KIND LINE...: builds from a fresh tree in DIRECTORY.
use_wrap() {
  local part
  echo "wrap-$2"
  rm -rf build subprojects/"$1"
  printf '%s\n' "[wrap-$2]" "directory = $1" "${@:3}" \
    '[provide]' 'dependency_names = tapeflow' >subprojects/tapeflow.wrap
  quietly meson setup build --force-fallback-for=tapeflow -Doptimization=0 -Ddebug=false \
    -Dtapeflow:wide_vectors=false
  if grep -qi 'catch2 found' "$SCRATCH/log"; then die "a consumer looked for Catch2"; fi
  for part in tests bench examples; do
    [[ ! -e build/subprojects/$1/$part ]] || die "a consumer builds $part/"
  done
  quietly meson compile -C build
  check_programs build fit_line files square
}

use_sources() {
  require git ccache xz clang++
  local repository=$SCRATCH/repository archive name
  make_repository "$repository"
  quietly meson setup "$SCRATCH/release" "$repository"
  quietly meson dist -C "$SCRATCH/release" --no-tests
  archive=$(echo "$SCRATCH"/release/meson-dist/*.tar.xz)
  name=$(basename "$archive" .tar.xz)

  # As the main project, it also names the files of the tests and benchmarks.
  tar -C "$SCRATCH" -xf "$archive"
  quietly meson setup "$SCRATCH/$name/build" "$SCRATCH/$name"

  # Both routes unpack to one place, so the second build comes from the cache.
  CXX="ccache $(llvm_tool clang++)" CC=$(llvm_tool clang)
  export CXX CC
  mkdir -p subprojects/packagefiles
  cp "$archive" subprojects/packagefiles
  use_wrap "$name" file "source_filename = $name.tar.xz" \
    "source_hash = $(cut -d ' ' -f 1 "$archive.sha256sum")"
  use_wrap "$name" git "url = file://$repository" 'revision = head'
}

mkdir "$PROJECT"
cp tests/consumers/{CMakeLists.txt,meson.build,files.cc,square.c,plugin.cc,plugin_host.cc} \
  examples/{fit_line,minimum}.cc "$PROJECT"
cd "$PROJECT"
if [[ $1 == installed ]]; then use_installation; else use_sources; fi

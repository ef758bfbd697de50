# shellcheck shell=bash disable=SC2034
# Finds the packages that a command needs and installs those that are missing.
# Sourced from the root of the checkout.

readonly DEPS_DIR=$PWD/.deps
readonly FASHION_MNIST_DIR=/usr/share/datasets/fashion-mnist
readonly LIBRARY_NEEDS=(compiler meson ninja pkg-config abseil xsimd xbyak eigen zlib libzip json protozero)

# A name, then its Debian and its conda-forge packages; "-" where there is none.
# Debian's nginx is left out, since installing it starts a public server.
readonly PACKAGES='
compiler        g++                     cxx-compiler
meson           meson                   meson
ninja           ninja-build             ninja
pkg-config      pkg-config              pkg-config
python          python3                 python
abseil          libabsl-dev             libabseil
xsimd           libxsimd-dev            xsimd
xbyak           libxbyak-dev            xbyak
eigen           libeigen3-dev           eigen
zlib            zlib1g-dev              zlib
libzip          libzip-dev              libzip
curl            libcurl4-openssl-dev    libcurl
cmake           cmake                   cmake
catch2          catch2                  catch2
json            nlohmann-json3-dev      nlohmann_json
protozero       libprotozero-dev        -
fashion-mnist   dataset-fashion-mnist   -
ccache          ccache                  ccache
xz              xz-utils                xz
git             git                     git
clang++         clang-19                clangxx=19
clang-format    clang-format-19         clang-format=19
clang-rt        libclang-rt-19-dev      compiler-rt=19
llvm-cov        llvm-19                 llvm-tools=19
qemu            qemu-user               -
aarch64-g++     g++-aarch64-linux-gnu   -
mpi             libopenmpi-dev          openmpi
grpc            libgrpc++-dev           libgrpc
ipopt           coinor-libipopt-dev     ipopt
libpng          libpng-dev              libpng
libjpeg         libjpeg-dev             libjpeg-turbo
ip              iproute2                -
shellcheck      shellcheck              shellcheck
openssl         openssl                 openssl
nginx           -                       nginx
ruff            -                       ruff
mypy            -                       mypy
'

say() { printf 'dev: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

has_command() { command -v "$1" >/dev/null; }

has_library() { has_command pkg-config && pkg-config --exists "$1"; }

# Prints the command that runs version 19 of an LLVM tool, or fails.
llvm_tool() {
  if has_command "$1-19"; then
    echo "$1-19"
  elif has_command "$1" && [[ $("$1" --version) == *'version 19.'* ]]; then
    echo "$1"
  else
    return 1
  fi
}

# Only Linux on x86-64 needs it. conda-forge's has no file for pkg-config.
has_xbyak() {
  [[ $(uname -sm) == 'Linux x86_64' ]] || return 0
  has_library absl_base &&
    [[ -f $(pkg-config --variable=includedir absl_base)/xbyak/xbyak.h ]]
}

has_sanitizers() {
  local clang
  clang=$(llvm_tool clang++) &&
    compgen -G "$("$clang" -print-resource-dir)/lib/*/libclang_rt.asan*" >/dev/null
}

is_present() {
  case $1 in
    compiler) ${CXX:-c++} --version &>/dev/null ;;
    python) has_command python3 ;;
    abseil) has_library absl_statusor ;;
    eigen) has_library eigen3 ;;
    curl) has_library libcurl ;;
    json) has_library nlohmann_json ;;
    mpi) has_command mpirun && has_library ompi-c ;;
    grpc) has_library grpc++ ;;
    qemu) has_command qemu-x86_64 && has_command qemu-aarch64 ;;
    aarch64-g++) has_command aarch64-linux-gnu-g++ ;;
    clang-rt) has_sanitizers ;;
    xbyak) has_xbyak ;;
    # conda-forge lacks it, so a build from there goes without ONNX.
    protozero) ! uses_apt || [[ -f /usr/include/protozero/pbf_reader.hpp ]] ;;
    xsimd | zlib | libzip | catch2 | ipopt | libpng | libjpeg) has_library "$1" ;;
    fashion-mnist) [[ -d $FASHION_MNIST_DIR ]] ;;
    clang* | llvm-cov) llvm_tool "$1" >/dev/null ;;
    *) has_command "$1" ;;
  esac
}

# package_of apt|conda NAME
package_of() {
  local name debian conda
  while read -r name debian conda; do
    [[ $name == "$2" ]] || continue
    if [[ $1 == apt ]]; then echo "$debian"; else echo "$conda"; fi
  done <<<"$PACKAGES"
}

uses_apt() { [[ ${TAPEFLOW_PACKAGES:-} != conda ]] && has_command apt-get; }

apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    has_command sudo ||
      die "as root, run: apt-get update && apt-get install $*"$'\n' \
        "    Or, without root, set TAPEFLOW_PACKAGES=conda to use conda-forge."
    as_root=(sudo "${as_root[@]}")
  fi
  say "installing with apt: $*"
  # One unreachable source fails the update, yet the others may be enough.
  "${as_root[@]}" apt-get update -qq || say "apt-get update failed; going on"
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
}

# conda_install PREFIX PACKAGE...
conda_install() {
  local prefix=$1 client verb=create
  shift
  client=$(type -P micromamba || type -P mamba || type -P conda) ||
    die "install micromamba, mamba or conda, which is needed to get: $*"
  [[ -d $prefix/conda-meta ]] && verb=install
  say "installing from conda-forge into $prefix: $*"
  "$client" "$verb" --yes --quiet --prefix "$prefix" \
    --override-channels --channel conda-forge "$@"
}

# Lets the build see what conda_install has put in .deps/. Beside apt, only
# tools come from there, and they must not hide the system's programs.
use_local_packages() {
  if uses_apt; then
    PATH=$PATH:$DEPS_DIR/tools/bin
    return
  fi
  local prefix=$DEPS_DIR/build
  PATH=$prefix/bin:$PATH
  export PKG_CONFIG_PATH=$prefix/lib/pkgconfig:$prefix/share/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
  export CMAKE_PREFIX_PATH=$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export LDFLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib ${LDFLAGS:-}"
  if [[ ${TAPEFLOW_PACKAGES:-} == conda ]]; then
    export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig
  fi
}

# require NAME...
require() {
  local name package missing=() from_apt=() from_conda=()
  for name in "$@"; do
    is_present "$name" || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  say "missing: ${missing[*]}"

  for name in "${missing[@]}"; do
    package=$(package_of apt "$name")
    if uses_apt && [[ $package != - ]]; then
      from_apt+=("$package")
    else
      from_conda+=("$(package_of conda "$name")")
    fi
  done
  if ((${#from_apt[@]})); then apt_install "${from_apt[@]}"; fi
  if ((${#from_conda[@]})); then
    local prefix=$DEPS_DIR/build
    uses_apt && prefix=$DEPS_DIR/tools
    conda_install "$prefix" "${from_conda[@]}"
  fi

  hash -r
  for name in "${missing[@]}"; do
    is_present "$name" || die "$name was installed but still cannot be found"
  done
}

project(
  'tapeflow',
  'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: [
    'cpp_std=c++20',
    'buildtype=release',
    'b_ndebug=if-release',
    'warning_level=3',
    # A program linked to the static library runs from any prefix, with no
    # search path to set.
    'default_library=static',
  ],
)

cpp = meson.get_compiler('cpp')
fs = import('fs')

public_include_dirs = include_directories('include')
# Private headers are named from the root, as in "src/core/op.h".
include_dirs = [public_include_dirs, include_directories('.')]

# Dependencies are system headers, so that their warnings are not ours.
absl_parts = [
  'function_ref',
  'hash',
  'inlined_vector',
  'span',
  'status',
  'statusor',
  'strings',
]
absl_deps = []
foreach part : absl_parts
  absl_deps += dependency('absl_' + part, include_type: 'system')
endforeach
threads_dep = dependency('threads')
public_deps = [absl_deps, threads_dep]

# Header-only and private: a user of the installed library needs none of them.
xsimd_dep = dependency('xsimd', include_type: 'system')
eigen_dep = dependency('eigen3', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')
# Machine code is for the wide vectors of x86-64. Without it, loops are interpreted.
machine_code = get_option('machine_code').require(
  host_machine.cpu_family() == 'x86_64' and host_machine.system() == 'linux'
  and get_option('wide_vectors'),
  error_message: 'it needs Linux on x86-64, and wide_vectors',
)
# Not every package of Xbyak has a file for pkg-config, so look beside Abseil too.
has_xbyak = cpp.has_header('xbyak/xbyak.h', dependencies: absl_deps, required: machine_code)
has_protozero = cpp.has_header('protozero/pbf_reader.hpp', required: get_option('onnx'))

# No public header includes these, but a static library's user links them.
zlib_dep = dependency('zlib', include_type: 'system')
zip_dep = dependency('libzip', version: '>=1.7', include_type: 'system')
dl_dep = cpp.find_library('dl', required: false)
curl_dep = dependency('libcurl', required: get_option('curl'), include_type: 'system')
mpi_dep = dependency('ompi-c', 'mpich', required: get_option('mpi'), include_type: 'system')
grpc_dep = dependency('grpc++', required: get_option('grpc'), include_type: 'system')
library_deps = [public_deps, json_dep, zip_dep, zlib_dep, dl_dep, curl_dep]

# Thread-local state keeps the default model, which the linker makes direct in
# a program. With initial-exec, a process could load only two plug-ins. And
# before glibc 2.40, x86-64's TLS descriptors can overwrite vector registers.
library_args = cpp.get_supported_arguments(
  # Or each call across the library would be indirect.
  '-fno-semantic-interposition',
  # Or plug-ins that each hold a copy of the library would share a part of it.
  '-fno-gnu-unique',
)

# Switches for what spends its time in loops, which they make no slower. The
# passes take a sixth of GCC's time at -O3.
quick_gcc_args = []
if cpp.get_id() == 'gcc'
  # This trades memory for time: no garbage is collected below 512 MiB.
  library_args += '--param=ggc-min-heapsize=524288'
  quick_gcc_args = [
    '-fno-ipa-cp-clone',
    '-fno-ipa-modref',
    '-fno-rerun-cse-after-loop',
    '-fno-split-loops',
    '-fno-split-paths',
    '-fno-tree-partial-pre',
    '-fno-tree-vrp',
    '--param=ggc-min-heapsize=524288',
  ]
endif

# Most of a file's compile time goes on its headers, so many files are compiled
# as one unit. Left on auto, that is so except in an unoptimised build of this
# project itself, where an edit should recompile one file.
group_sources = get_option('group_sources').disable_auto_if(
  get_option('optimization') == '0' and not meson.is_subproject(),
).allowed()
unit_template = files('tools/unit.cc.in')
# Options for a target whose files all fit in one unit.
as_one_unit = group_sources ? ['unity=on', 'unity_size=100'] : []

# An optimised build goes without, so that ccache can share its objects.
precompiles = get_option('optimization') == '0' and not meson.is_subproject()
library_pch = precompiles ? 'tools/library_pch.h' : []

# Instrumented code is bulky, and a quick choice of instructions will do for it.
sanitized_args = []
if get_option('b_sanitize') != 'none' and cpp.get_id() == 'clang'
  sanitized_args = ['-mllvm', '-fast-isel']
endif

subdir('gradients')
subdir('src')

tapeflow_lib = library(
  'tapeflow',
  library_sources,
  simd_objects,
  cpp_args: library_args,
  cpp_pch: library_pch,
  include_directories: include_dirs,
  dependencies: [library_deps, mpi_links, grpc_links],
  objects: [tuned_objects, mpi_objects, transport_objects],
  version: meson.project_version(),
  install: true,
)

tapeflow_dep = declare_dependency(
  link_with: tapeflow_lib,
  include_directories: public_include_dirs,
  dependencies: public_deps,
)
meson.override_dependency('tapeflow', tapeflow_dep)

if grpc_dep.found()
  worker_program = executable(
    'tapeflow-worker',
    'tools/worker_main.cc',
    include_directories: include_dirs,
    dependencies: tapeflow_dep,
    install: true,
  )
endif

install_subdir('include/tapeflow', install_dir: get_option('includedir'))
subdir('packaging')

# Left on auto, a part is built if this is the main project and the packages
# that the part needs are there.
as_subproject = meson.is_subproject()
examples_option = get_option('examples').disable_auto_if(as_subproject)
benchmarks_option = get_option('benchmarks').disable_auto_if(as_subproject)
tests_option = get_option('tests').disable_auto_if(as_subproject)

catch2_dep = dependency('catch2', required: tests_option, include_type: 'system')

if examples_option.allowed()
  subdir('examples')
endif
if benchmarks_option.allowed()
  subdir('bench')
endif
if catch2_dep.found()
  subdir('tests')
endif

summary(
  {
    'library': get_option('default_library'),
    'machine code': has_xbyak,
    'http': curl_dep.found(),
    'onnx': has_protozero,
    'mpi': mpi_dep.found(),
    'grpc': grpc_dep.found(),
    'examples': examples_option.allowed(),
    'benchmarks': benchmarks_option.allowed(),
    'tests': catch2_dep.found(),
  },
  bool_yn: true,
)

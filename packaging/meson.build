# Installs the files by which pkg-config and CMake find the library.

# With both kinds of library installed, the shared one is linked.
is_static = get_option('default_library') == 'static'

# What a C compiler does not link by itself.
uses_libcxx = cpp.get_define('_LIBCPP_VERSION', prefix: '#include <version>') != ''
cpp_runtime = uses_libcxx ? 'c++' : 'stdc++'

# A shared library brings these with it. Given the library's target instead,
# Meson would also require the header-only packages.
linked = [zip_dep, zlib_dep, dl_dep, curl_dep, mpi_dep, grpc_dep, '-l' + cpp_runtime, '-lm']
import('pkgconfig').generate(
  name: 'tapeflow',
  description: 'Automatic differentiation for C++',
  libraries: ['-L${libdir}', '-ltapeflow', public_deps, is_static ? linked : []],
  libraries_private: is_static ? [] : linked,
)

# The CMake package finds the prefix from its own place, so it can be moved.
cmake_dir = get_option('libdir') / 'cmake' / 'tapeflow'
cmake_to_prefix = get_option('prefix')
if not fs.is_absolute(cmake_dir)
  cmake_to_prefix = '.'
  foreach part : cmake_dir.split('/')
    cmake_to_prefix = cmake_to_prefix / '..'
  endforeach
endif

foreach name : ['tapeflow-config.cmake', 'tapeflow-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'TO_PREFIX': cmake_to_prefix,
      'INCLUDE_DIR': get_option('includedir'),
      'LIBRARY': get_option('libdir') / fs.name(tapeflow_lib.full_path()),
      'KIND': is_static ? 'STATIC' : 'SHARED',
      'ABSEIL_PARTS': ' '.join(absl_parts),
      'HAS_CURL': curl_dep.found().to_string('TRUE', 'FALSE'),
      'MPI_MODULE': mpi_dep.found() ? mpi_dep.name() : '',
      'HAS_GRPC': grpc_dep.found().to_string('TRUE', 'FALSE'),
      'CPP_RUNTIME': cpp_runtime,
    },
    install_dir: cmake_dir,
  )
endforeach

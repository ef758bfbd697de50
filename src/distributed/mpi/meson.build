# A target of its own, so that MPI's flags reach no other file.
mpi_lib = static_library(
  'tapeflow_mpi',
  mpi_dep.found() ? files('group.cc', 'world.cc') : files('absent.cc'),
  cpp_args: [library_args, '-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
  include_directories: include_dirs,
  dependencies: [public_deps, mpi_dep],
  pic: true,
)
mpi_objects = mpi_lib.extract_all_objects(recursive: false)
mpi_links = mpi_dep.partial_dependency(link_args: true)

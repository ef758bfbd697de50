if not mpi_dep.found()
  subdir_done()
endif

# As root too, on few and busy cores, and over shared memory and loopback only.
mpirun = find_program('mpirun')
mpirun_args = [
  ['--allow-run-as-root', '--oversubscribe', '--bind-to', 'none'],
  ['--host', 'localhost'],
  ['--mca', 'pml', 'ob1'],
  ['--mca', 'btl', 'self,vader'],
  ['--mca', 'btl_vader_single_copy_mechanism', 'none'],
  ['--mca', 'oob_tcp_if_include', 'lo'],
  ['--mca', 'plm', 'isolated'],
  ['--mca', 'mpi_yield_when_idle', '1'],
]

mpi_tests = executable(
  'mpi-tests',
  '../parallel/collectives_test.cc',
  '../parallel/data_parallel_test.cc',
  # Last, so that the others run as in a program that makes no device.
  'ranks_test.cc',
  '../../support/tensor_testing.cc',
  cpp_args: catch_args,
  include_directories: include_dirs,
  link_whole: catch_main,
  dependencies: [tapeflow_dep, catch2_dep],
  override_options: unoptimised + as_one_unit,
)

foreach ranks : ['2', '3']
  test(
    'mpi-@0@-ranks'.format(ranks),
    mpirun,
    # Catch2 may otherwise shuffle each rank's tests differently.
    args: [mpirun_args, '-n', ranks, mpi_tests, '--order', 'decl'],
    suite: 'mpi',
    timeout: 600,
  )
endforeach

test(
  'mpi-thread-level',
  mpirun,
  args: [
    mpirun_args,
    ['-n', '2'],
    executable(
      'mpi-thread-level',
      'thread_level.cc',
      cpp_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
      include_directories: include_dirs,
      dependencies: [tapeflow_dep, mpi_dep],
      override_options: unoptimised,
    ),
  ],
  suite: 'mpi',
  timeout: 600,
)

test(
  'mpi-failures',
  find_program('failures.sh'),
  args: [
    executable(
      'mpi-job',
      'job.cc',
      include_directories: include_dirs,
      dependencies: tapeflow_dep,
      override_options: unoptimised,
    ),
    mpirun.full_path(),
    mpirun_args,
  ],
  suite: 'mpi',
  timeout: 600,
)

# The tests that need no transport are in the main program.

if grpc_dep.found()
  grpc_test = executable(
    'grpc-test',
    'c_client_test.cc',
    'cluster_test.cc',
    'partition_test.cc',
    'training_test.cc',
    'worker_process.cc',
    '../../support/tensor_testing.cc',
    cpp_args: catch_args,
    include_directories: include_dirs,
    link_whole: catch_main,
    dependencies: [tapeflow_dep, catch2_dep],
    override_options: unoptimised + as_one_unit,
  )
  grpc_test_options = {
    'env': {
      'TAPEFLOW_WORKER': worker_program.full_path(),
      'TAPEFLOW_GRPC_TEST': grpc_test.full_path(),
    },
    'depends': worker_program,
    'suite': 'grpc',
    'timeout': 300,
  }
  test('grpc', grpc_test, kwargs: grpc_test_options)
  test('partition', find_program('partition.sh'), args: grpc_test, kwargs: grpc_test_options)
endif

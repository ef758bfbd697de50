# What the instruction set can affect. These also make a program of their own.
kernel_test_sources = files(
  'attention_test.cc',
  'convolution_test.cc',
  'float_mode_test.cc',
  'gemm_test.cc',
  'ops/attention_rows.cc',
  'ops/control_flow_rows.cc',
  'ops/convolution_rows.cc',
  'ops/einsum_rows.cc',
  'ops/elementwise_rows.cc',
  'ops/linalg_rows.cc',
  'ops/math_rows.cc',
  'ops/matmul_rows.cc',
  'ops/normalization_rows.cc',
  'ops/op_case.cc',
  'ops/op_table_test.cc',
  'ops/rearrange_rows.cc',
  'ops/reduction_rows.cc',
  'ops/reference.cc',
  'ops/scatter_rows.cc',
  'ops/shape_rows.cc',
  'ops/state_rows.cc',
  'ops/statistics_rows.cc',
  'tensor_testing.cc',
  'vector_kernels_test.cc',
  'vector_math_test.cc',
  'vector_random_test.cc',
  'vector_reductions_test.cc',
)

test_sources = files(
  'array_errors_test.cc',
  'bad_values_test.cc',
  'body_effects_test.cc',
  'bounds_test.cc',
  'captures_test.cc',
  'check_gradients_test.cc',
  'custom_gradient_test.cc',
  'compiler/allocation_test.cc',
  'compiler/compiler_testing.cc',
  'compiler/fusion_test.cc',
  'compiler/loops_test.cc',
  'compiler/memory_test.cc',
  'compiler/passes_test.cc',
  'compiler/random_programs_test.cc',
  'compiler/shifts_test.cc',
  'control_flow_test.cc',
  'custom_jvp_test.cc',
  'devices/parallel_training_test.cc',
  'edge_cases/singular_points_test.cc',
  'files/checkpoint_test.cc',
  'fork_test.cc',
  'jacobian_test.cc',
  'custom_op_test.cc',
  'devices/placed_ops_test.cc',
  'devices/parallel_gradient_test.cc',
  'devices/parallel_test.cc',
  'devices/placed_bodies_test.cc',
  'devices/placed_library_test.cc',
  'devices/placed_training_test.cc',
  'devices/async_test.cc',
  'devices/collectives_test.cc',
  'devices/data_parallel_test.cc',
  'devices/device_groups_test.cc',
  'devices/custom_device_test.cc',
  'devices/placement_test.cc',
  'discrete_random_test.cc',
  'dlpack_test.cc',
  'edge_cases/edge_case.cc',
  'edge_cases/exponentials_test.cc',
  'edge_cases/kinks_test.cc',
  'edge_cases/norms_test.cc',
  'edge_cases/order_test.cc',
  'edge_cases/math_functions_test.cc',
  'edge_cases/linalg_test.cc',
  'edge_cases/precision_test.cc',
  'edge_cases/shapes_test.cc',
  'edge_cases/transforms_test.cc',
  'edge_cases/zero_rule_test.cc',
  'engine_test.cc',
  'extremum_gradient_test.cc',
  'export/c_program.cc',
  'export/export_c_test.cc',
  'files/formats_test.cc',
  'files/trees_test.cc',
  'file_systems/block_cache_test.cc',
  'file_systems/callbacks_test.cc',
  'file_systems/file_system_test.cc',
  'infer_types_test.cc',
  'inspect_test.cc',
  'interface_test.cc',
  'lbfgs_test.cc',
  'leaks_test.cc',
  'levenberg_marquardt_test.cc',
  'linalg_test.cc',
  'locale_test.cc',
  'minimizer_scales_test.cc',
  'normalization_test.cc',
  'nn/batches_test.cc',
  'nn/convolution_test.cc',
  'nn/layers_test.cc',
  'op_errors_test.cc',
  'optim_test.cc',
  'optimizer_overflow_test.cc',
  'pytorch/cases.cc',
  'pytorch/named_values.cc',
  'pytorch/pytorch_test.cc',
  'remote/coordination_test.cc',
  'remote/device_test.cc',
  'remote/every_op_test.cc',
  'remote/local_token_test.cc',
  'remote/requests_test.cc',
  'random_programs/agreement_test.cc',
  'random_programs/array_patterns.cc',
  'random_programs/builder.cc',
  'random_programs/draft.cc',
  'random_programs/elementwise_patterns.cc',
  'random_programs/generator.cc',
  'random_programs/program.cc',
  'saving/file_test.cc',
  'saving/round_trip_test.cc',
  'scalar/cmath_test.cc',
  'scalar/complex_eigen_test.cc',
  'scalar/complex_test.cc',
  'scalar/every_mode.cc',
  'scalar/like_double_test.cc',
  'scalar/random_programs_test.cc',
  'scalar/rules_test.cc',
  'scalar/singular_points_test.cc',
  'scalar/sparse_solvers_test.cc',
  'scalar/tape_test.cc',
  'scalar/verbs_test.cc',
  'scalar/bridge_eigen_test.cc',
  'scalar/bridge_test.cc',
  'scalar/check_gradients_test.cc',
  'scalar/sparse_test.cc',
  'solve/integrate_test.cc',
  'solve/ode_scales_test.cc',
  'solve/root_scales_test.cc',
  'solve/roots_test.cc',
  'solve/scalar_test.cc',
  'stress_test.cc',
  'tape_test.cc',
  'tensor_solvers_test.cc',
  'tensor_test.cc',
  'thread_pool_test.cc',
  'trace_test.cc',
  'transforms_test.cc',
)
test_deps = [tapeflow_dep, catch2_dep, eigen_dep, zlib_dep]

if examples_option.allowed()
  test_sources += files('example_support_test.cc', 'fashion_mnist_test.cc')
  test_sources += files('char_transformer_test.cc')
  test_deps += [corpus_dep, fashion_mnist_dep]
endif

# ThreadSanitizer's build leaves out the files of tests that use no threads.
all_tests = get_option('b_sanitize') != 'thread'
if not all_tests
  threaded = []
  foreach file : test_sources
    if not fs.name(file).endswith('_test.cc') or fs.read(file).contains('[threads]')
      threaded += file
    endif
  endforeach
  test_sources = threaded
endif

if group_sources
  # The other folders share a unit, since each would repeat the same templates.
  large_folders = ['devices', 'scalar', 'solve', 'tests']
  units = {}
  foreach file : test_sources
    path = meson.global_source_root() / fs.parent(file) / fs.name(file)
    line = '#include "@0@"\n'.format(path.split(meson.project_source_root() / '')[-1])
    folder = fs.name(fs.parent(file))
    folder = folder in large_folders ? folder : 'others'
    units += {folder: units.get(folder, '') + line}
  endforeach
  test_sources = []
  foreach folder, lines : units
    test_sources += configure_file(
      input: unit_template,
      output: folder + '_unit.cc',
      configuration: {'INCLUDES': lines},
    )
  endforeach
endif

# Eigen's templates make these the largest by far, so they stay out of the units.
if all_tests
  test_sources += files(
    'scalar/eigen_decompositions_test.cc',
    'scalar/eigen_linalg_test.cc',
    'scalar/eigen_test.cc',
  )
endif

# It replaces operator new, as ThreadSanitizer does.
if all_tests
  test_sources += files('heap.cc')
endif

fixture = configuration_data()
fixture.set_quoted(
  'TAPEFLOW_PYTORCH_FIXTURE',
  meson.current_source_dir() / 'pytorch' / 'fixture.txt',
)
configure_file(output: 'pytorch_fixture_path.h', configuration: fixture)

saved = configuration_data()
saved.set_quoted('TAPEFLOW_SAVED_FIXTURES', meson.current_source_dir() / 'saving')
configure_file(output: 'saved_fixtures_path.h', configuration: saved)

catch_args = ['-DTAPEFLOW_CATCH_VERSION=' + catch2_dep.version().split('.')[0]]

# The tests spend their time in the library, so optimising them would only
# lengthen the build.
unoptimised = ['optimization=0']

catch_main = static_library(
  'catch_main',
  'catch_main.cc',
  cpp_args: catch_args,
  include_directories: include_dirs,
  dependencies: catch2_dep,
  override_options: unoptimised,
)

# CheckNumerics finds source lines in debug information.
tests_with_lines = static_library(
  'tests_with_lines',
  'check_numerics_test.cc',
  cpp_args: catch_args + '-g1',
  include_directories: include_dirs,
  dependencies: test_deps,
  override_options: unoptimised,
)

kernel_tests = static_library(
  'kernel_tests',
  kernel_test_sources,
  cpp_args: catch_args,
  include_directories: include_dirs,
  dependencies: test_deps,
  override_options: unoptimised + as_one_unit,
)

# For emulated CPUs.
executable(
  'kernel-tests',
  link_whole: [catch_main, kernel_tests],
  dependencies: test_deps,
  build_by_default: false,
)

tapeflow_tests = executable(
  'tapeflow-tests',
  test_sources,
  cpp_pch: 'pch/tests_pch.h',
  cpp_args: catch_args,
  include_directories: include_dirs,
  link_whole: [catch_main, kernel_tests, tests_with_lines],
  dependencies: test_deps,
  override_options: unoptimised,
)

test('tapeflow', tapeflow_tests, timeout: 2400, verbose: true)

subdir('file_systems')

subdir('scalar')
test(
  'scalar-include-order',
  executable(
    'scalar-include-order-test',
    'scalar/include_order_test.cc',
    include_directories: include_dirs,
    override_options: unoptimised,
  ),
)

subdir('files')
subdir('mpi')
subdir('remote')
subdir('c')

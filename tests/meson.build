# What the instruction set can affect. These also make a program of their own.
kernel_test_sources = files(
  'backends/cpu/simd/fft_engine_test.cc',
  'backends/cpu/simd/gemm_test.cc',
  'backends/cpu/simd/underflow_test.cc',
  'backends/cpu/simd/vector_kernels_test.cc',
  'backends/cpu/simd/vector_math_test.cc',
  'backends/cpu/simd/vector_random_test.cc',
  'backends/cpu/simd/vector_reductions_test.cc',
  'core/float_mode_test.cc',
  'ops/array/rearrange_rows.cc',
  'ops/array/scatter_rows.cc',
  'ops/array/shape_rows.cc',
  'ops/array/subscript_test.cc',
  'ops/complex/complex_rows.cc',
  'ops/control/control_flow_rows.cc',
  'ops/fft/fft_rows.cc',
  'ops/interpolation_rows.cc',
  'ops/linalg/einsum_rows.cc',
  'ops/linalg/linalg_rows.cc',
  'ops/linalg/matmul_rows.cc',
  'ops/math/elementwise_rows.cc',
  'ops/math/math_rows.cc',
  'ops/math/narrow_cast_test.cc',
  'ops/math/special_rows.cc',
  'ops/nn/attention_rows.cc',
  'ops/nn/attention_test.cc',
  'ops/nn/convolution_rows.cc',
  'ops/nn/convolution_test.cc',
  'ops/nn/model_rows.cc',
  'ops/nn/normalization_rows.cc',
  'ops/op_case.cc',
  'ops/op_table_test.cc',
  'ops/random/gamma_rows.cc',
  'ops/reduce/reduction_rows.cc',
  'ops/reduce/statistics_rows.cc',
  'ops/reference.cc',
  'ops/sparse/sparse_rows.cc',
  'ops/sparse/sparse_tensor_test.cc',
  'ops/state/state_rows.cc',
  'support/tensor_testing.cc',
)

test_sources = files(
  'backends/c99/c_program.cc',
  'backends/c99/export_c_test.cc',
  'backends/cpu/runtime/thread_pool_test.cc',
  'bridge/bridge_eigen_test.cc',
  'bridge/bridge_test.cc',
  'compiler/allocation_test.cc',
  'compiler/compiler_testing.cc',
  'compiler/convolutions_test.cc',
  'compiler/fusion_test.cc',
  'compiler/indexed_updates_test.cc',
  'compiler/loops_test.cc',
  'compiler/machine_code_test.cc',
  'compiler/memory_test.cc',
  'compiler/passes_test.cc',
  'compiler/random_loops_test.cc',
  'compiler/random_programs_test.cc',
  'compiler/stencils_test.cc',
  'core/dtype_test.cc',
  'core/fork_test.cc',
  'core/locale_test.cc',
  'core/schema_test.cc',
  'core/tensor_test.cc',
  'device/async_test.cc',
  'device/backend_test.cc',
  'device/custom_device_test.cc',
  'device/placed_bodies_test.cc',
  'device/placed_library_test.cc',
  'device/placed_ops_test.cc',
  'device/placed_training_test.cc',
  'device/placement_test.cc',
  'distributed/parallel/collectives_test.cc',
  'distributed/parallel/data_parallel_test.cc',
  'distributed/parallel/device_groups_test.cc',
  'distributed/parallel/parallel_gradient_test.cc',
  'distributed/parallel/parallel_test.cc',
  'distributed/parallel/parallel_training_test.cc',
  'distributed/remote/coordination_test.cc',
  'distributed/remote/device_test.cc',
  'distributed/remote/every_op_test.cc',
  'distributed/remote/local_token_test.cc',
  'distributed/remote/requests_test.cc',
  'distributions/draws_test.cc',
  'distributions/multivariate_test.cc',
  'distributions/univariate_test.cc',
  'edge_cases/edge_case.cc',
  'edge_cases/exponentials_test.cc',
  'edge_cases/kinks_test.cc',
  'edge_cases/linalg_test.cc',
  'edge_cases/math_functions_test.cc',
  'edge_cases/model_op_edges_test.cc',
  'edge_cases/norms_test.cc',
  'edge_cases/order_test.cc',
  'edge_cases/precision_test.cc',
  'edge_cases/shapes_test.cc',
  'edge_cases/singular_points_test.cc',
  'edge_cases/transforms_test.cc',
  'edge_cases/zero_rule_test.cc',
  'eigen/complex_eigen_test.cc',
  'eigen/eigen_decompositions_test.cc',
  'eigen/eigen_linalg_test.cc',
  'eigen/eigen_test.cc',
  'eigen/sparse_direct_test.cc',
  'eigen/sparse_solvers_test.cc',
  'eigen/sparse_test.cc',
  'eigen/traced_test.cc',
  'fft/vector_fft_test.cc',
  'graph/inspect_test.cc',
  'io/dlpack_test.cc',
  'io/file_systems/block_cache_test.cc',
  'io/file_systems/callbacks_test.cc',
  'io/file_systems/file_system_test.cc',
  'io/functions/file_test.cc',
  'io/functions/round_trip_test.cc',
  'io/tensors/checkpoint_test.cc',
  'io/tensors/formats_test.cc',
  'io/tensors/hugging_face_test.cc',
  'io/tensors/shards_test.cc',
  'io/tensors/trees_test.cc',
  'nn/batches_test.cc',
  'nn/convolution_layers_test.cc',
  'nn/layers_test.cc',
  'ops/array/array_errors_test.cc',
  'ops/bad_values_test.cc',
  'ops/complex/complex_test.cc',
  'ops/complex/elementary_test.cc',
  'ops/control/body_effects_test.cc',
  'ops/control/control_flow_test.cc',
  'ops/custom_op_test.cc',
  'ops/fft/fft_test.cc',
  'ops/interpolation_test.cc',
  'ops/math/narrow_test.cc',
  'ops/narrow_table_test.cc',
  'ops/linalg/factorizations_test.cc',
  'ops/linalg/linalg_test.cc',
  'ops/linalg/narrow_product_test.cc',
  'ops/nn/normalization_test.cc',
  'ops/op_errors_test.cc',
  'ops/random/discrete_random_test.cc',
  'ops/reduce/cross_entropy_test.cc',
  'ops/reduce/extremum_gradient_test.cc',
  'optim/groups_test.cc',
  'optim/lbfgs_test.cc',
  'optim/levenberg_marquardt_test.cc',
  'optim/manifold_test.cc',
  'optim/minimizer_scales_test.cc',
  'optim/mixed_precision_test.cc',
  'optim/optim_test.cc',
  'optim/optimizer_overflow_test.cc',
  'optim/sparse_factor_test.cc',
  'optim/sparse_least_squares_test.cc',
  'optim/tensor_least_squares_test.cc',
  'optim/tensor_solvers_test.cc',
  'pytorch/cases.cc',
  'pytorch/model_ops_test.cc',
  'pytorch/named_values.cc',
  'pytorch/pytorch_test.cc',
  'random_programs/agreement_test.cc',
  'random_programs/array_patterns.cc',
  'random_programs/builder.cc',
  'random_programs/draft.cc',
  'random_programs/elementwise_patterns.cc',
  'random_programs/generator.cc',
  'random_programs/program.cc',
  'scalar/carried_slopes_test.cc',
  'scalar/check_gradients_test.cc',
  'scalar/cmath_test.cc',
  'scalar/complex_test.cc',
  'scalar/custom_slopes_test.cc',
  'scalar/digamma_test.cc',
  'scalar/every_mode.cc',
  'scalar/like_double_test.cc',
  'scalar/random_programs_test.cc',
  'scalar/rules_test.cc',
  'scalar/singular_points_test.cc',
  'scalar/tape_test.cc',
  'scalar/verbs_test.cc',
  'solve/events_test.cc',
  'solve/integrate_test.cc',
  'solve/ode_scales_test.cc',
  'solve/root_scales_test.cc',
  'solve/roots_test.cc',
  'solve/scalar_test.cc',
  'special/accuracy_test.cc',
  'special/elementwise_test.cc',
  'special/scalar_test.cc',
  'solve/stiff_test.cc',
  'solve/tensor_ode_test.cc',
  'symbolic/allocation_test.cc',
  'symbolic/graphs_test.cc',
  'symbolic/guards_test.cc',
  'symbolic/interpolation_test.cc',
  'symbolic/random_programs_test.cc',
  'symbolic/trace_test.cc',
  'symbolic/vmap_test.cc',
  'tape/tape_test.cc',
  'transforms/captures_test.cc',
  'transforms/check_gradients_test.cc',
  'transforms/custom_gradient_test.cc',
  'transforms/custom_jvp_test.cc',
  'transforms/engine_test.cc',
  'transforms/infer_types_test.cc',
  'transforms/jacobian_test.cc',
  'transforms/known_values_test.cc',
  'transforms/trace_test.cc',
  'transforms/transforms_test.cc',
  'whole_library/bounds_test.cc',
  'whole_library/interface_test.cc',
  'whole_library/leaks_test.cc',
  'whole_library/stress_test.cc',
)
test_deps = [tapeflow_dep, catch2_dep, eigen_dep, zlib_dep]

if examples_option.allowed()
  test_sources += files('examples/example_support_test.cc', 'examples/fashion_mnist_test.cc')
  test_sources += files('examples/char_transformer_test.cc', 'examples/pose_graph_test.cc')
  test_sources += files('examples/lora_test.cc')
  test_deps += [corpus_dep, fashion_mnist_dep, g2o_dep, lora_dep]
  # For models/check_language_model.py.
  executable(
    'language-model-probe',
    'models/language_model_probe.cc',
    dependencies: lora_dep,
    override_options: 'optimization=0',
    build_by_default: false,
  )
endif

if has_protozero
  # For models/check_onnx_models.py.
  executable(
    'onnx-probe',
    'models/onnx_probe.cc',
    dependencies: tapeflow_dep,
    override_options: 'optimization=0',
    build_by_default: false,
  )
  test_sources += files(
    'io/onnx/control_flow_test.cc',
    'io/onnx/layers_test.cc',
    'io/onnx/model_test.cc',
    'io/onnx/operators_test.cc',
    'io/onnx/reader_test.cc',
    'io/onnx/sampling_test.cc',
  )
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

# Most of the time goes on instantiating templates, so the folders that use the
# same ones share a unit. Those that are not named here are in 'tensors'.
unit_of_folder = {
  'bridge': 'eigen',
  'distributions': 'distributions',
  'eigen': 'eigen',
  'fft': 'symbolic',
  'optim': 'scalars',
  'scalar': 'scalars',
  'solve': 'scalars',
  # <tapeflow/special.h> overloads names that other tests pass as functions.
  'special': 'special',
  'symbolic': 'symbolic',
}
if group_sources
  units = {}
  foreach file : test_sources
    path = meson.global_source_root() / fs.parent(file) / fs.name(file)
    path = path.split(meson.project_source_root() / '')[-1]
    unit = unit_of_folder.get(path.split('/')[1], 'tensors')
    units += {unit: units.get(unit, '') + '#include "@0@"\n'.format(path)}
  endforeach
  test_sources = []
  foreach unit, lines : units
    test_sources += configure_file(
      input: unit_template,
      output: unit + '_unit.cc',
      configuration: {'INCLUDES': lines},
    )
  endforeach
endif

# It replaces operator new, as ThreadSanitizer does.
if all_tests
  test_sources += files('support/heap.cc')
endif

fixture = configuration_data()
fixture.set_quoted(
  'TAPEFLOW_PYTORCH_FIXTURE',
  meson.current_source_dir() / 'pytorch' / 'fixture.txt',
)
configure_file(output: 'pytorch_fixture_path.h', configuration: fixture)

saved = configuration_data()
saved.set_quoted('TAPEFLOW_SAVED_FIXTURES', meson.current_source_dir() / 'io')
configure_file(output: 'saved_fixtures_path.h', configuration: saved)

catch_args = ['-DTAPEFLOW_CATCH_VERSION=' + catch2_dep.version().split('.')[0]]
# Unoptimised, GCC would otherwise compile a std::move and a std::forward for each type.
catch_args += cpp.get_supported_arguments('-ffold-simple-inlines')

# The tests spend their time in the library, so optimising them would only
# lengthen the build.
unoptimised = ['optimization=0']

catch_main = static_library(
  'catch_main',
  'support/catch_main.cc',
  cpp_args: catch_args,
  include_directories: include_dirs,
  dependencies: catch2_dep,
  # All that Catch2 needs. Its std::string comes compiled in the standard library.
  override_options: unoptimised + 'cpp_std=c++17',
)

# CheckNumerics finds source lines in debug information.
tests_with_lines = static_library(
  'tests_with_lines',
  'transforms/check_numerics_test.cc',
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
  # For a few units, it would take longer to make than it saves.
  cpp_pch: group_sources ? [] : 'pch/tests_pch.h',
  cpp_args: catch_args,
  include_directories: include_dirs,
  link_whole: [catch_main, kernel_tests, tests_with_lines],
  dependencies: test_deps,
  override_options: unoptimised,
)

test('tapeflow', tapeflow_tests, timeout: 2400, verbose: true)

# What a build without MPI, gRPC, libcurl or protozero has in their place.
test(
  'absent',
  executable(
    'absent-test',
    '../src/distributed/mpi/absent.cc',
    '../src/distributed/remote/grpc_absent.cc',
    '../src/io/file_systems/http_absent.cc',
    '../src/io/onnx/absent.cc',
    'distributed/mpi/absent_test.cc',
    'distributed/remote/absent_test.cc',
    'io/file_systems/http_absent_test.cc',
    'io/onnx/absent_test.cc',
    'support/tensor_testing.cc',
    cpp_args: catch_args,
    include_directories: include_dirs,
    link_whole: catch_main,
    dependencies: [tapeflow_dep, catch2_dep],
    override_options: unoptimised + as_one_unit,
  ),
)

subdir('c')
subdir('distributed/mpi')
subdir('distributed/remote')
subdir('io/file_systems')
if has_protozero
  subdir('io/onnx')
endif
subdir('io/tensors')
subdir('scalar')
subdir('solve')

executable(
  'tapeflow-bench',
  'main.cc',
  'models/models.cc',
  'models/set_a.cc',
  'models/set_b.cc',
  'stress.cc',
  'workloads/chain.cc',
  'workloads/cnn.cc',
  'workloads/decode.cc',
  'workloads/embedding.cc',
  'workloads/gp.cc',
  'workloads/lstm.cc',
  'workloads/mlp.cc',
  'workloads/monte_carlo.cc',
  'workloads/pairs.cc',
  'workloads/pinn.cc',
  'workloads/stencil.cc',
  'workloads/transformer.cc',
  include_directories: include_dirs,
  dependencies: tapeflow_dep,
  override_options: as_one_unit,
)

executable(
  'tapeflow-ranks-bench',
  'ranks_bench.cc',
  include_directories: include_dirs,
  dependencies: tapeflow_dep,
)

executable(
  'tapeflow-gemm-bench',
  'gemm_bench.cc',
  include_directories: include_dirs,
  dependencies: [tapeflow_dep, dependency('dl')],
)

executable(
  'tapeflow-linalg-bench',
  'linalg_bench.cc',
  include_directories: include_dirs,
  dependencies: tapeflow_dep,
)

executable(
  'tapeflow-fft-bench',
  'fft_bench.cc',
  include_directories: include_dirs,
  dependencies: tapeflow_dep,
)

executable(
  'tapeflow-narrow-bench',
  'narrow_bench.cc',
  include_directories: include_dirs,
  dependencies: tapeflow_dep,
)

executable(
  'tapeflow-transforms-bench',
  'transforms_bench.cc',
  include_directories: include_dirs,
  dependencies: tapeflow_dep,
)

executable(
  'tapeflow-compile-bench',
  'compile_bench.cc',
  include_directories: include_dirs,
  dependencies: tapeflow_dep,
)

executable(
  'tapeflow-parallel-bench',
  'parallel_bench.cc',
  dependencies: tapeflow_dep,
)

executable(
  'tapeflow-scalar-bench',
  'scalar_bench.cc',
  include_directories: public_include_dirs,
)

# Ceres's Jet is only a header, so nothing of Ceres is linked.
has_ceres = cpp.has_header('ceres/jet.h', dependencies: eigen_dep, required: false)
executable(
  'tapeflow-scalar-models-bench',
  'scalar/main.cc',
  cpp_args: has_ceres ? ['-DTAPEFLOW_HAS_CERES'] : [],
  include_directories: include_dirs,
  dependencies: [tapeflow_dep, eigen_dep, dependency('dl')],
  override_options: ['optimization=2'],
)

executable(
  'tapeflow-sparse-solve-bench',
  'sparse_solve_bench.cc',
  dependencies: [tapeflow_dep, eigen_dep],
  override_options: ['optimization=2'],
  build_by_default: false,
)

if cpp.has_header('boost/math/special_functions/bessel.hpp', required: false)
  executable(
    'tapeflow-special-bench',
    'special_bench.cc',
    include_directories: public_include_dirs,
    build_by_default: false,
  )
endif

executable(
  'tapeflow-model-ops-bench',
  'model_ops_bench.cc',
  dependencies: tapeflow_dep,
  build_by_default: false,
)

cvodes_dep = cpp.find_library('sundials_cvodes', has_headers: 'cvodes/cvodes.h', required: false)
if cvodes_dep.found()
  executable(
    'tapeflow-ode-bench',
    'ode_bench.cc',
    include_directories: include_dirs,
    # SUNDIALS 7 has a core library.
    dependencies: [tapeflow_dep, cvodes_dep, cpp.find_library('sundials_core', required: false)],
    build_by_default: false,
  )
endif

executable('tapeflow-nist', 'nist.cc', include_directories: public_include_dirs)

ceres_dep = cpp.find_library('ceres', required: false)
glog_dep = dependency('libglog', required: false, include_type: 'system')
if has_ceres and ceres_dep.found() and glog_dep.found()
  executable(
    'tapeflow-pose-graph-bench',
    'pose_graph_bench.cc',
    '../examples/pose_graph/g2o.cc',
    include_directories: include_dirs,
    dependencies: [ceres_dep, glog_dep, eigen_dep, zlib_dep],
    build_by_default: false,
  )
endif

subdir('gradbench')
executable(
  'tapeflow-gradbench',
  gradbench_sources,
  cpp_args: gradbench_args,
  include_directories: include_dirs,
  dependencies: [tapeflow_dep, json_dep],
  override_options: as_one_unit,
)

if grpc_dep.found()
  executable(
    'tapeflow-remote-bench',
    'remote_bench.cc',
    include_directories: include_dirs,
    dependencies: tapeflow_dep,
  )
endif

executable(
  'tapeflow-distributions-bench',
  'distributions_bench.cc',
  dependencies: tapeflow_dep,
  build_by_default: false,
)

if has_protozero
  executable(
    'tapeflow-onnx-bench',
    'onnx_bench.cc',
    dependencies: tapeflow_dep,
    build_by_default: false,
  )
endif

if examples_option.allowed()
  executable(
    'tapeflow-language-model-bench',
    'language_model_bench.cc',
    dependencies: lora_dep,
    build_by_default: false,
  )
endif

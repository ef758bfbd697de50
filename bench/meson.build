executable(
  'tapeflow-bench',
  'main.cc',
  'workloads/chain.cc',
  'workloads/lstm.cc',
  'workloads/mlp.cc',
  'workloads/monte_carlo.cc',
  'workloads/pinn.cc',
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

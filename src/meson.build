library_sources = files(
  'backends/c99/emit.cc',
  'backends/c99/emit_arrays.cc',
  'backends/c99/emit_control_flow.cc',
  'backends/c99/emit_kernel.cc',
  'backends/c99/emit_matrices.cc',
  'backends/c99/emit_nn.cc',
  'backends/c99/emit_reductions.cc',
  'backends/c99/export_c.cc',
  'backends/c99/helpers.cc',
  'backends/c99/lower.cc',
  'backends/c99/syntax.cc',
  'backends/c99/view.cc',
  'backends/c99/workspace.cc',
  'backends/c99/writer.cc',
  'backends/cpu/backend.cc',
  'backends/cpu/interpreter/control_flow.cc',
  'backends/cpu/interpreter/frame.cc',
  'backends/cpu/interpreter/kernel_code.cc',
  'backends/cpu/interpreter/loop_program.cc',
  'backends/cpu/interpreter/nest_interpreter.cc',
  'backends/cpu/interpreter/point_interpreter.cc',
  'backends/cpu/interpreter/program.cc',
  'backends/cpu/interpreter/row_blocks.cc',
  'backends/cpu/interpreter/scalar_runner.cc',
  'backends/cpu/interpreter/scan_runner.cc',
  'backends/cpu/interpreter/shared_arena.cc',
  'backends/cpu/kernels/array/indexing.cc',
  'backends/cpu/kernels/array/shape.cc',
  'backends/cpu/kernels/array/sort.cc',
  'backends/cpu/kernels/fft/fft.cc',
  'backends/cpu/kernels/fft/fft_engine.cc',
  'backends/cpu/kernels/kernels.cc',
  'backends/cpu/kernels/linalg/cofactor.cc',
  'backends/cpu/kernels/linalg/complex.cc',
  'backends/cpu/kernels/linalg/divide_and_conquer.cc',
  'backends/cpu/kernels/linalg/exponential.cc',
  'backends/cpu/kernels/linalg/gemm.cc',
  'backends/cpu/kernels/linalg/householder.cc',
  'backends/cpu/kernels/linalg/matmul.cc',
  'backends/cpu/kernels/linalg/matrix.cc',
  'backends/cpu/kernels/linalg/matrix_batch.cc',
  'backends/cpu/kernels/linalg/orthogonal.cc',
  'backends/cpu/kernels/linalg/secular.cc',
  'backends/cpu/kernels/linalg/solve.cc',
  'backends/cpu/kernels/linalg/triangular.cc',
  'backends/cpu/kernels/math/complex.cc',
  'backends/cpu/kernels/math/elementwise.cc',
  'backends/cpu/kernels/math/special.cc',
  'backends/cpu/kernels/nn/attention.cc',
  'backends/cpu/kernels/nn/convolution.cc',
  'backends/cpu/kernels/nn/convolution_bands.cc',
  'backends/cpu/kernels/nn/convolution_nans.cc',
  'backends/cpu/kernels/nn/convolution_panels.cc',
  'backends/cpu/kernels/nn/convolution_sparse.cc',
  'backends/cpu/kernels/nn/normalization.cc',
  'backends/cpu/kernels/nn/optimizer.cc',
  'backends/cpu/kernels/nn/pooling.cc',
  'backends/cpu/kernels/random.cc',
  'backends/cpu/kernels/reduce/cumulative.cc',
  'backends/cpu/kernels/reduce/reduction.cc',
  'backends/cpu/kernels/reduce/softmax.cc',
  'backends/cpu/kernels/reduce/statistics.cc',
  'backends/cpu/kernels/require.cc',
  'backends/cpu/kernels/sparse/compressed_rows.cc',
  'backends/cpu/kernels/sparse/factor_cache.cc',
  'backends/cpu/kernels/sparse/product.cc',
  'backends/cpu/kernels/sparse/solve.cc',
  'backends/cpu/runtime/copy.cc',
  'backends/cpu/runtime/deferred_tensor.cc',
  'backends/cpu/runtime/host_tensor.cc',
  'backends/cpu/runtime/indexed_rows.cc',
  'backends/cpu/runtime/isa.cc',
  'backends/cpu/runtime/scalar_functions.cc',
  'backends/cpu/runtime/strided_loop.cc',
  'backends/cpu/runtime/thread_count.cc',
  'backends/cpu/runtime/thread_pool.cc',
  'bridge/row_function.cc',
  'bridge/vector_function.cc',
  'built_ins.cc',
  'c/attributes.cc',
  'c/context.cc',
  'c/custom_device.cc',
  'c/custom_op.cc',
  'c/device.cc',
  'c/dlpack.cc',
  'c/file_system.cc',
  'c/function.cc',
  'c/op.cc',
  'c/signature.cc',
  'c/status.cc',
  'c/tape.cc',
  'c/tensor.cc',
  'c/tensor_file.cc',
  'compiler/compiler.cc',
  'compiler/list_loops.cc',
  'compiler/loops/build_nest.cc',
  'compiler/loops/kernel.cc',
  'compiler/loops/nest_writer.cc',
  'compiler/loops/print_kernel.cc',
  'compiler/loops/scalar_stages.cc',
  'compiler/memory/buffer_uses.cc',
  'compiler/memory/memory_plan.cc',
  'compiler/memory/overwrites.cc',
  'compiler/passes/common_subexpressions.cc',
  'compiler/passes/dead_code.cc',
  'compiler/passes/expand_for_loops.cc',
  'compiler/passes/gather_early.cc',
  'compiler/passes/lower.cc',
  'compiler/passes/merge_products.cc',
  'compiler/passes/merge_scans.cc',
  'compiler/passes/pooled_gradients.cc',
  'compiler/passes/rewriter.cc',
  'compiler/passes/simplify.cc',
  'compiler/passes/simplify_loops.cc',
  'compiler/passes/sink_scatters.cc',
  'compiler/passes/sparse_gradients.cc',
  'compiler/schedule/block_rows.cc',
  'compiler/schedule/fuse.cc',
  'compiler/schedule/fusion_plan.cc',
  'compiler/schedule/make_kernel.cc',
  'compiler/schedule/region_ops.cc',
  'compiler/schedule/schedule_nest.cc',
  'compiler/schedule/tile_nest.cc',
  'compiler/schedule/wrap_regions.cc',
  'core/backend.cc',
  'core/device.cc',
  'core/dtype.cc',
  'core/fail.cc',
  'core/fork.cc',
  'core/level.cc',
  'core/library_copy.cc',
  'core/op.cc',
  'core/origin.cc',
  'core/placement.cc',
  'core/pool.cc',
  'core/ragged.cc',
  'core/shape.cc',
  'core/tensor.cc',
  'core/variable_handle.cc',
  'core/watched_variables.cc',
  'device/async.cc',
  'device/backend_device.cc',
  'device/custom_device.cc',
  'device/device_list.cc',
  'device/executor.cc',
  'distributed/parallel/group.cc',
  'distributed/parallel/host_parts.cc',
  'distributed/parallel/parallel.cc',
  'distributed/remote/client_resources.cc',
  'distributed/remote/cluster.cc',
  'distributed/remote/coordination.cc',
  'distributed/remote/coordinator.cc',
  'distributed/remote/local_token.cc',
  'distributed/remote/protocol.cc',
  'distributed/remote/remote_device.cc',
  'distributed/remote/security.cc',
  'distributed/remote/service.cc',
  'distributed/remote/session.cc',
  'distributed/remote/worker.cc',
  'distributions/tensor_steps.cc',
  'graph/closure.cc',
  'graph/graph_equality.cc',
  'graph/graph_index.cc',
  'graph/interpreter.cc',
  'graph/outline.cc',
  'graph/placed_program.cc',
  'graph/print_graph.cc',
  'graph/renumber.cc',
  'graph/replay.cc',
  'graph/subgraph.cc',
  'graph/text.cc',
  'graph/tracer.cc',
  'io/checksum.cc',
  'io/chrome_trace.cc',
  'io/dlpack.cc',
  'io/file_systems/block_cache.cc',
  'io/file_systems/file_system.cc',
  'io/file_systems/local_file.cc',
  'io/file_systems/memory_file.cc',
  'io/file_systems/url.cc',
  'io/functions/decode_function.cc',
  'io/functions/encode_function.cc',
  'io/functions/function_file.cc',
  'io/functions/saved_call.cc',
  'io/functions/saved_function.cc',
  'io/functions/tensor_bytes.cc',
  'io/host_memory.cc',
  'io/tensors/load_into.cc',
  'io/tensors/metadata.cc',
  'io/tensors/npy.cc',
  'io/tensors/safetensors.cc',
  'io/tensors/stored_tensor.cc',
  'io/tensors/tensor_file.cc',
  'io/tensors/tensor_formats.cc',
  'io/tensors/zip_archive.cc',
  'nn/batches.cc',
  'nn/convolution.cc',
  'nn/frozen.cc',
  'nn/initializers.cc',
  'nn/layers.cc',
  'nn/recurrent.cc',
  'ops/array/creation.cc',
  'ops/array/diagonal.cc',
  'ops/array/indexing.cc',
  'ops/array/rearrange.cc',
  'ops/array/scatter.cc',
  'ops/array/shape.cc',
  'ops/array/sort.cc',
  'ops/batching.cc',
  'ops/checks.cc',
  'ops/collective/collective.cc',
  'ops/collective/component_number.cc',
  'ops/collective/placement.cc',
  'ops/complex/complex.cc',
  'ops/complex/elementary.cc',
  'ops/complex/linalg.cc',
  'ops/control/batch_bodies.cc',
  'ops/control/body_checks.cc',
  'ops/control/body_effects.cc',
  'ops/control/branch_ops.cc',
  'ops/control/effect_journal.cc',
  'ops/control/scan.cc',
  'ops/control/while.cc',
  'ops/custom_op.cc',
  'ops/fft/fft.cc',
  'ops/fft/fft_ops.cc',
  'ops/interpolation.cc',
  'ops/linalg/einsum.cc',
  'ops/linalg/linalg.cc',
  'ops/linalg/matmul.cc',
  'ops/math/elementwise.cc',
  'ops/math/elementwise_def.cc',
  'ops/math/math_functions.cc',
  'ops/math/special.cc',
  'ops/nn/attention.cc',
  'ops/nn/attention_unfused.cc',
  'ops/nn/convolution.cc',
  'ops/nn/loss.cc',
  'ops/nn/normalization.cc',
  'ops/nn/optimizer.cc',
  'ops/nn/pooling.cc',
  'ops/nn/window.cc',
  'ops/print.cc',
  'ops/random/random.cc',
  'ops/reduce/cumulative.cc',
  'ops/reduce/reduction.cc',
  'ops/reduce/softmax.cc',
  'ops/reduce/statistics.cc',
  'ops/registry.cc',
  'ops/signature.cc',
  'ops/sparse/pattern.cc',
  'ops/sparse/sparse.cc',
  'ops/state/freezing_level.cc',
  'ops/state/require.cc',
  'ops/state/variable.cc',
  'optim/first_order.cc',
  'optim/schedule.cc',
  'optim/tensor_solvers.cc',
  'solve/solver_op.cc',
  'solve/solvers.cc',
  'symbolic/batch.cc',
  'symbolic/derivatives.cc',
  'symbolic/jacobian.cc',
  'symbolic/linearization.cc',
  'symbolic/node_values.cc',
  'symbolic/recorder.cc',
  'symbolic/scalar_graph.cc',
  'symbolic/simplify.cc',
  'symbolic/slopes.cc',
  'tape/find_if_needed.cc',
  'tape/gradient_registry.cc',
  'tape/reach.cc',
  'tape/singular_points.cc',
  'tape/tape.cc',
  'tape/tape_level.cc',
  'tape/transpose.cc',
  'transforms/capture_watch.cc',
  'transforms/check_gradients.cc',
  'transforms/check_numerics.cc',
  'transforms/compiled_path.cc',
  'transforms/custom_gradient.cc',
  'transforms/custom_jvp.cc',
  'transforms/engine.cc',
  'transforms/flat.cc',
  'transforms/forward.cc',
  'transforms/infer_types.cc',
  'transforms/jacobian.cc',
  'transforms/path_set.cc',
  'transforms/profiler.cc',
  'transforms/recalled_function.cc',
  'transforms/reverse.cc',
  'transforms/run_model.cc',
  'transforms/scalar_cache.cc',
  'transforms/scalar_tensor_graph.cc',
  'transforms/trace.cc',
  'transforms/traced_graph.cc',
  'transforms/trial_run.cc',
  'transforms/vmap.cc',
)

library_sources += gradient_sources
library_sources += files('device/context.cc')
if curl_dep.found()
  library_sources += files('io/file_systems/http_client.cc', 'io/file_systems/http_file.cc')
else
  library_sources += files('io/file_systems/http_absent.cc')
endif

if has_xbyak
  library_sources += files(
    'backends/cpu/x86/encoder.cc',
    'backends/cpu/x86/machine_code.cc',
    'backends/cpu/x86/primitives.cc',
    'backends/cpu/x86/record_formula.cc',
    'backends/cpu/x86/register_allocator.cc',
    'backends/cpu/x86/routine.cc',
    'backends/cpu/x86/vector_encoder.cc',
  )
else
  library_sources += files('backends/cpu/x86/absent.cc')
endif

# Each unit takes the files whose paths start so, and a later match wins. The
# rest go in 'ops'. A static link drops the last three from a program that does
# not use them, so nothing in the others may refer to them. The flattened
# functions of 'tape' and 'runtime' would swallow the core in one unit with it.
unit_prefixes = {
  'core': [
    'core/',
    'gradients/math/',
    'ops/math/',
    # The other ops that a small eager model spends its time on.
    'ops/array/shape.cc',
    'ops/checks.cc',
    'ops/linalg/matmul.cc',
    'ops/reduce/reduction.cc',
  ],
  'tape': ['tape/'],
  'runtime': ['backends/cpu/', 'graph/interpreter', 'graph/placed_program', 'graph/tracer'],
  'loops': ['backends/cpu/x86/', 'compiler/loops/'],
  'symbolic': ['symbolic/', 'compiler/loops/scalar_', 'transforms/compiled_path', 'transforms/path_set', 'transforms/scalar_'],
  'files': ['io/', 'backends/c99/'],
  'http': ['io/file_systems/http_'],
  'services': ['c/', 'device/context.cc', 'distributed/remote/'],
}

# The units that have a level of optimisation of their own, and their flags.
tuned_units = {}
if get_option('b_sanitize').contains('address') and get_option('optimization') == '0'
  # Every op passes through these. Unoptimised under AddressSanitizer, they
  # would cost the tests more time than optimising them takes.
  foreach name : ['core', 'tape', 'runtime', 'ops']
    tuned_units += {name: ['1', sanitized_args]}
  endforeach
elif get_option('optimization') == '3' and cpp.get_id() == 'gcc'
  # These mostly call other code or run once for a graph, and -O3 would double
  # GCC's work on them. Their few long loops are still vectorised, and their
  # multiplications and additions still fuse. What waits for I/O is inlined less.
  glue = ['-fstrict-aliasing', '-ftree-loop-vectorize', '-foptimize-sibling-calls']
  glue += ['-fexpensive-optimizations']
  glue += ['-fno-thread-jumps', '-fno-tree-dominator-opts', '-fno-tree-pta']
  io = glue + ['-fno-inline-functions-called-once', '--param=max-inline-insns-single=15']
  tuned_units = {
    'runtime': ['3', quick_gcc_args],
    'ops': ['1', glue],
    'loops': ['1', glue],
    'symbolic': ['2', []],
    'files': ['1', io],
    'http': ['1', io],
    'services': ['1', io],
  }
endif

tuned_objects = []
if group_sources
  units = {}
  foreach file : library_sources
    path = meson.global_source_root() / fs.parent(file) / fs.name(file)
    path = path.split(meson.project_source_root() / '')[-1]
    unit = 'ops'
    foreach name, prefixes : unit_prefixes
      foreach prefix : prefixes
        if path.startswith(prefix) or path.startswith('src/' + prefix)
          unit = name
        endif
      endforeach
    endforeach
    units += {unit: units.get(unit, '') + '#include "@0@"\n'.format(path)}
  endforeach
  library_sources = []
  foreach name, lines : units
    source = configure_file(
      input: unit_template,
      output: name + '_unit.cc',
      configuration: {'INCLUDES': lines},
    )
    if name not in tuned_units
      library_sources += source
      continue
    endif
    tuned_objects += static_library(
      name + '_unit',
      source,
      cpp_args: library_args + tuned_units[name][1],
      include_directories: include_dirs,
      dependencies: library_deps,
      override_options: ['optimization=' + tuned_units[name][0]],
      pic: true,
      build_by_default: false,
    ).extract_all_objects(recursive: false)
  endforeach
endif

# Eigen reaches this one file, under a name of its own.
tuned_objects += static_library(
  'sparse_factors',
  'backends/cpu/kernels/sparse/factors.cc',
  cpp_args: library_args,
  include_directories: include_dirs,
  dependencies: [public_deps, eigen_dep],
  override_options: get_option('optimization') == '3' ? ['optimization=2'] : [],
  pic: true,
  build_by_default: false,
).extract_all_objects(recursive: false)

# gRPC's flags reach this one file, so the option recompiles nothing else.
grpc_links = grpc_dep.partial_dependency(link_args: true, links: true)
transport_objects = static_library(
  'transport',
  grpc_dep.found() ? 'distributed/remote/grpc_transport.cc' : 'distributed/remote/grpc_absent.cc',
  include_directories: include_dirs,
  dependencies: [public_deps, grpc_dep],
  pic: true,
  build_by_default: false,
).extract_all_objects(recursive: false)

subdir('backends/cpu/simd')
subdir('distributed/mpi')

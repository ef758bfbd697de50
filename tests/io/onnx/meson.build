executable(
  'tapeflow-onnx-node-tests',
  'node_tests.cc',
  include_directories: include_dirs,
  dependencies: tapeflow_dep,
  override_options: unoptimised,
  build_by_default: false,
)

# The reader is compiled again, so that the fuzzer can follow its branches.
if cpp.get_id() == 'clang'
  fuzz_args = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
  executable(
    'tapeflow-fuzz-onnx',
    'fuzz.cc',
    '../../../src/io/onnx/model.cc',
    '../../../src/io/onnx/plan.cc',
    '../../../src/io/onnx/proto.cc',
    '../../../src/io/onnx/roles.cc',
    '../../../src/io/onnx/support.cc',
    '../../../src/io/onnx/tensor_parser.cc',
    cpp_args: fuzz_args,
    # The library has the reader too, in one object with what else is needed.
    link_args: fuzz_args + '-Wl,--allow-multiple-definition',
    include_directories: include_dirs,
    dependencies: tapeflow_dep,
    build_by_default: false,
  )
endif

executable(
  'tapeflow-check-files',
  'check_folder.cc',
  dependencies: [tapeflow_dep, json_dep],
  override_options: unoptimised,
)

# The parsers are compiled again, so that the fuzzer can follow their branches.
if cpp.get_id() == 'clang'
  fuzz_args = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
  executable(
    'tapeflow-fuzz-files',
    'fuzz.cc',
    '../../../src/io/file_systems/folder.cc',
    '../../../src/io/tensors/metadata.cc',
    '../../../src/io/tensors/npy.cc',
    '../../../src/io/tensors/safetensors.cc',
    '../../../src/io/tensors/shards.cc',
    '../../../src/io/tensors/stored_tensor.cc',
    '../../../src/io/tensors/tensor_formats.cc',
    '../../../src/io/tensors/tensor_reader.cc',
    '../../../src/io/tensors/zip_archive.cc',
    cpp_args: fuzz_args,
    # The library has these parsers too, in one object with what else is needed.
    link_args: fuzz_args + '-Wl,--allow-multiple-definition',
    include_directories: include_dirs,
    dependencies: [tapeflow_dep, json_dep, zip_dep],
    build_by_default: false,
  )
endif

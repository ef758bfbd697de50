# The library is C++ alone. C is needed only to use it as a C program would.
add_languages('c', native: false)

test(
  'c-api',
  executable(
    'c-api-test',
    'custom_device_test.c',
    'devices_test.c',
    'main.c',
    'ops_test.c',
    'tensors_test.c',
    'transforms_test.c',
    c_args: ['-pedantic', '-Werror'],
    include_directories: include_dirs,
    link_with: tapeflow_lib,
    link_language: 'cpp',
    override_options: unoptimised + 'c_std=c99',
  ),
  args: meson.current_build_dir() / 'scratch',
  timeout: 300,
)

# The tests of active scalars that need a program of their own.

test(
  'scalar-limits',
  executable(
    'scalar-limits-test',
    'limits_test.cc',
    cpp_args: catch_args,
    include_directories: include_dirs,
    link_whole: catch_main,
    dependencies: catch2_dep,
    override_options: unoptimised,
  ),
  timeout: 300,
)

test(
  'scalar-include-order',
  executable(
    'scalar-include-order-test',
    'include_order_test.cc',
    include_directories: include_dirs,
    override_options: unoptimised,
  ),
)

# A sanitizer's instrumentation would keep the optimiser from what these test,
# and its runtime from being linked into a library.
if get_option('b_sanitize') == 'none'
  test(
    'scalar-fast-math',
    executable(
      'scalar-fast-math-test',
      'fast_math_test.cc',
      cpp_args: '-ffast-math',
      link_args: '-ffast-math',
      include_directories: include_dirs,
      override_options: ['optimization=2'],
    ),
  )

  scalar_library = shared_library(
    'scalar-library',
    'library.cc',
    gnu_symbol_visibility: 'inlineshidden',
    include_directories: include_dirs,
    override_options: unoptimised,
  )
  scalar_module = shared_module(
    'scalar-module',
    objects: scalar_library.extract_all_objects(recursive: false),
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'library.map',
    link_depends: 'library.map',
  )
  test(
    'scalar-library',
    executable(
      'scalar-library-test',
      'library_test.cc',
      cpp_args: catch_args,
      include_directories: include_dirs,
      link_whole: catch_main,
      link_with: scalar_library,
      dependencies: [catch2_dep, dependency('dl')],
      override_options: unoptimised,
    ),
    env: {'TAPEFLOW_TEST_MODULE': scalar_module.full_path()},
    depends: scalar_module,
  )
endif

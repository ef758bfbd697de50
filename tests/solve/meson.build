# A sanitizer's instrumentation would keep the optimiser from what this tests.
if get_option('b_sanitize') == 'none'
  test(
    'solvers-fast-math',
    executable(
      'solvers-fast-math-test',
      'fast_math_test.cc',
      cpp_args: '-ffast-math',
      link_args: '-ffast-math',
      include_directories: include_dirs,
      override_options: ['optimization=2'],
    ),
  )
endif

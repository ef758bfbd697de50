if curl_dep.found()
  http_test = executable(
    'http-test',
    'http_faults_test.cc',
    'http_test.cc',
    'nginx.cc',
    'remote_tensors_test.cc',
    'scripted_server.cc',
    '../../support/tensor_testing.cc',
    cpp_args: catch_args,
    include_directories: include_dirs,
    link_whole: catch_main,
    dependencies: [tapeflow_dep, catch2_dep],
    override_options: unoptimised + as_one_unit,
  )
  nginx = find_program('nginx', dirs: '/usr/sbin', required: false)
  openssl = find_program('openssl', required: false)
  if nginx.found() and openssl.found()
    test(
      'http',
      http_test,
      env: {'TAPEFLOW_NGINX': nginx.full_path(), 'TAPEFLOW_OPENSSL': openssl.full_path()},
      timeout: 300,
    )
  else
    test('http', http_test, args: '[scripted]', timeout: 300)
  endif
endif

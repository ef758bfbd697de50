executable('fit-line', 'fit_line.cc', dependencies: tapeflow_dep)
executable('logging-device', 'logging_device.cc', dependencies: tapeflow_dep)
executable('cart-pole', 'cart_pole.cc', dependencies: tapeflow_dep)
executable('heston', 'heston.cc', dependencies: tapeflow_dep)
executable('hmc', 'hmc.cc', dependencies: tapeflow_dep)
executable('kalman', 'kalman.cc', include_directories: include_dirs, dependencies: eigen_dep)
executable('minimum', 'minimum.cc', include_directories: public_include_dirs)

pose_fit = executable(
  'pose-fit',
  'pose_fit.cc',
  include_directories: include_dirs,
  dependencies: eigen_dep,
)
test('pose-fit', pose_fit)

ipopt_dep = dependency('ipopt', required: false, include_type: 'system')
if ipopt_dep.found()
  swing_up = executable(
    'swing-up',
    'swing_up.cc',
    dependencies: [tapeflow_dep, eigen_dep, ipopt_dep],
  )
  test('swing-up', swing_up)
endif

# Scalar code needs only the headers.
test(
  'greeks',
  executable('greeks', 'greeks.cc', include_directories: include_dirs),
  timeout: 300,
)

test(
  'bouncing-ball',
  executable('bouncing-ball', 'bouncing_ball.cc', include_directories: public_include_dirs),
)

example_support_dep = declare_dependency(
  link_with: static_library(
    'example_support',
    'common/flags.cc',
    'common/plot.cc',
    'common/progress_bar.cc',
    include_directories: include_dirs,
    override_options: as_one_unit,
  ),
  include_directories: include_dirs,
)

test(
  'ode-fit',
  executable('ode-fit', 'ode_fit.cc', dependencies: example_support_dep),
  args: ['--plot', meson.current_build_dir() / 'ode_fit.svg'],
)

test(
  'inverse-poisson',
  executable('inverse-poisson', 'inverse_poisson.cc', dependencies: [example_support_dep, eigen_dep]),
  args: ['--plot', meson.current_build_dir() / 'inverse_poisson.svg'],
)

# The parts of the demo that the tests link too.
fashion_mnist_dep = declare_dependency(
  link_with: static_library(
    'fashion_mnist',
    'fashion_mnist/dataset.cc',
    'fashion_mnist/idx.cc',
    include_directories: include_dirs,
    dependencies: zlib_dep,
    override_options: as_one_unit,
  ),
  include_directories: include_dirs,
  dependencies: [zlib_dep, example_support_dep],
)

executable(
  'fashion-mnist',
  'fashion_mnist/main.cc',
  dependencies: [tapeflow_dep, fashion_mnist_dep],
)

executable(
  'fashion-mnist-cnn',
  'fashion_mnist/cnn.cc',
  dependencies: [tapeflow_dep, fashion_mnist_dep],
)

executable(
  'fashion-mnist-parallel',
  'fashion_mnist/data_parallel.cc',
  dependencies: [tapeflow_dep, fashion_mnist_dep],
)

corpus_dep = declare_dependency(
  link_with: static_library(
    'corpus',
    'char_transformer/corpus.cc',
    include_directories: include_dirs,
    dependencies: tapeflow_dep,
  ),
)

executable(
  'char-transformer',
  'char_transformer/main.cc',
  dependencies: [tapeflow_dep, corpus_dep, example_support_dep],
)

hub_dep = declare_dependency(
  link_with: static_library(
    'hub',
    'common/hub.cc',
    dependencies: [tapeflow_dep, example_support_dep],
  ),
  dependencies: example_support_dep,
)

lora_dep = declare_dependency(
  link_with: static_library(
    'lora_model',
    'lora/adapter.cc',
    'lora/config.cc',
    'lora/gpt2.cc',
    'lora/llama.cc',
    'lora/model.cc',
    'lora/steps.cc',
    'lora/tokenizer.cc',
    'lora/words.cc',
    dependencies: [tapeflow_dep, hub_dep, json_dep],
    # The time goes in the library.
    override_options: as_one_unit + 'optimization=0',
  ),
  dependencies: [tapeflow_dep, hub_dep],
)

executable('lora', 'lora/main.cc', dependencies: lora_dep)

g2o_dep = declare_dependency(
  link_with: static_library(
    'g2o',
    'pose_graph/g2o.cc',
    include_directories: include_dirs,
    dependencies: zlib_dep,
  ),
  include_directories: include_dirs,
  dependencies: zlib_dep,
)

executable('pose-graph', 'pose_graph/main.cc', dependencies: [g2o_dep, example_support_dep])

executable('burgers', 'burgers.cc', dependencies: [tapeflow_dep, example_support_dep])

picture_deps = [
  dependency('libpng', version: '>=1.6', required: false, include_type: 'system'),
  dependency('libjpeg', required: false, include_type: 'system'),
]
if has_protozero and picture_deps[0].found() and picture_deps[1].found()
  executable(
    'saliency',
    'saliency/classifier.cc',
    'saliency/main.cc',
    'saliency/picture.cc',
    dependencies: [tapeflow_dep, hub_dep, json_dep, picture_deps],
    # The time goes in the library.
    override_options: as_one_unit + 'optimization=0',
  )
endif

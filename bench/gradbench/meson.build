gradbench_evals = files(
  # On scalars.
  'ba.cc',
  'det.cc',
  'hello.cc',
  'ht.cc',
  'particle.cc',
  'saddle.cc',

  # On tensors.
  'gmm.cc',
  'kmeans.cc',
  'lse.cc',

  # Loops on tensors.
  'llsq.cc',
  'lstm.cc',
  'ode.cc',
)

# The plain primals are the baseline, and so get all that the machine has.
gradbench_args = []
if not meson.is_cross_build()
  gradbench_args += cpp.get_supported_arguments('-march=native')
endif

gradbench_sources = files('json.cc', 'main.cc') + gradbench_evals

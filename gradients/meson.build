gradient_sources = files(
  'control_flow.cc',
  'cumulative.cc',
  'custom_gradient.cc',
  'elementwise.cc',
  'families.cc',
  'indexing.cc',
  'linalg.cc',
  'matmul.cc',
  'normalization.cc',
  'reduction.cc',
  'shape.cc',
  'softmax.cc',
)

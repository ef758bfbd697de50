gradient_sources = files(
  'cumulative.cc',
  'custom_gradient.cc',
  'elementwise.cc',
  'families.cc',
  'indexing.cc',
  'matmul.cc',
  'reduction.cc',
  'shape.cc',
  'softmax.cc',
)

// Fashion-MNIST as tensors.

#ifndef TAPEFLOW_EXAMPLES_FASHION_MNIST_IMAGES_H_
#define TAPEFLOW_EXAMPLES_FASHION_MNIST_IMAGES_H_

#include <tapeflow/tapeflow.h>

#include <cstdint>
#include <string>

#include "examples/fashion_mnist/dataset.h"

namespace fashion_mnist {

using tapeflow::DType;
using tapeflow::Tensor;

// Where Debian's package puts the files.
inline constexpr const char* kDefaultDirectory =
    "/usr/share/datasets/fashion-mnist";

struct Examples {
  Tensor images;  // uint8, with a row of pixels for each image.
  Tensor labels;
  TAPEFLOW_FIELDS(images, labels);

  int64_t size() const { return labels.size(); }
};

// `name` is "train" or "t10k".
inline Examples LoadExamples(const std::string& directory,
                             const std::string& name) {
  const Split split = ReadSplit(directory, name);
  const int64_t count = std::ssize(split.labels);
  return {tapeflow::Constant(split.pixels, {count, kPixels}),
          tapeflow::Constant(split.labels)};
}

// The share of the examples whose label has the largest of `logits(images)`.
template <class Classifier>
double Accuracy(const Classifier& logits, const Examples& examples) {
  int64_t right = 0;
  for (const Examples& batch :
       tapeflow::nn::Batches(examples, 250, {.shuffle = false})) {
    const Tensor guesses = ArgMax(logits(batch.images));
    right += Sum(guesses == batch.labels).item<int64_t>();
  }
  return static_cast<double>(right) / static_cast<double>(examples.size());
}

}  // namespace fashion_mnist

#endif  // TAPEFLOW_EXAMPLES_FASHION_MNIST_IMAGES_H_

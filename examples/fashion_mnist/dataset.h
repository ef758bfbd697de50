#ifndef TAPEFLOW_EXAMPLES_FASHION_MNIST_DATASET_H_
#define TAPEFLOW_EXAMPLES_FASHION_MNIST_DATASET_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace fashion_mnist {

inline constexpr int64_t kImageSide = 28;
inline constexpr int64_t kPixels = kImageSide * kImageSide;
inline constexpr int64_t kClasses = 10;

struct Split {
  std::vector<uint8_t> pixels;  // kPixels for each image.
  std::vector<int64_t> labels;  // In [0, kClasses).
};

// Reads NAME-images-idx3-ubyte and NAME-labels-idx1-ubyte, each with or without
// ".gz", where `name` is "train" or "t10k". Throws std::runtime_error unless
// they hold one or more images and a label for each.
Split ReadSplit(const std::filesystem::path& directory,
                const std::string& name);

}  // namespace fashion_mnist

#endif  // TAPEFLOW_EXAMPLES_FASHION_MNIST_DATASET_H_

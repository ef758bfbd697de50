// Reads IDX, the format of the MNIST family of data sets: two zero bytes, a
// type code, the rank, each size as a big-endian uint32, then the elements.

#ifndef TAPEFLOW_EXAMPLES_FASHION_MNIST_IDX_H_
#define TAPEFLOW_EXAMPLES_FASHION_MNIST_IDX_H_

#include <cstdint>
#include <filesystem>
#include <vector>

namespace fashion_mnist {

struct IdxArray {
  std::vector<int64_t> shape;
  std::vector<uint8_t> values;  // In row-major order.
};

// Reads an array of unsigned bytes from a plain or gzipped file. Throws a
// std::runtime_error that names the file and what is wrong with it.
IdxArray ReadIdx(const std::filesystem::path& path);

}  // namespace fashion_mnist

#endif  // TAPEFLOW_EXAMPLES_FASHION_MNIST_IDX_H_

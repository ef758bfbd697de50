#include "tests/pytorch/named_values.h"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "tapeflow/tapeflow.h"
#include "tests/pytorch_fixture_path.h"

namespace tapeflow::testing {

Tensor Wave(double phase, absl::Span<const int64_t> shape) {
  const Tensor i = Cast(Arange(Shape(shape).num_elements()), DType::kFloat64);
  return Reshape(Cos(phase + i * i), shape);
}

Tensor Joined(absl::Span<const Tensor> tensors) {
  std::vector<Tensor> parts;
  for (const Tensor& tensor : tensors) parts.push_back(Reshape(tensor, {-1}));
  return Concat(parts);
}

std::vector<double> PyTorchValues(const std::string& file,
                                  const std::string& name) {
  std::ifstream in(
      std::filesystem::path(TAPEFLOW_PYTORCH_FIXTURE).replace_filename(file));
  for (std::string line; std::getline(in, line);) {
    std::istringstream words(line);
    if (std::string first; words >> first && first == name)
      return {std::istream_iterator<double>(words), {}};
  }
  throw std::runtime_error(file + " has no case " + name);
}

}  // namespace tapeflow::testing

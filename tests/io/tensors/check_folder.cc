// Loads each file that FOLDER/expected.json names. That gives a file a "shape"
// and "values", or those for each of its tensors, or why it is "refused".

#include <cstdint>
#include <exception>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tapeflow/io/tensor_file.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow {
namespace {

using Json = nlohmann::json;

Json Describe(const Tensor& tensor) {
  Json description;
  description["shape"] =
      std::vector(tensor.shape().begin(), tensor.shape().end());
  description["values"] = Cast(tensor, DType::kFloat64).ToVector<double>();
  return description;
}

// Empty if there is none.
std::string FindFault(const std::string& path, const Json& expected) {
  Json loaded = Json::object();
  try {
    if (expected.contains("shape")) {
      loaded = Describe(Load(path));
    } else {
      for (const auto& [name, tensor] : LoadAll(path))
        loaded[name] = Describe(tensor);
    }
  } catch (const Error& error) {
    const std::string message = error.what();
    const bool is_expected =
        expected.contains("refused") &&
        message.find(path) != std::string::npos &&
        message.find(expected["refused"].get<std::string>()) !=
            std::string::npos;
    return is_expected ? "" : message;
  }
  return loaded == expected ? "" : loaded.dump();
}

bool CheckFolder(const std::string& folder) {
  const Json files = Json::parse(std::ifstream(folder + "expected.json"));
  size_t good = 0;
  for (const auto& file : files.items()) {
    const std::string fault = FindFault(folder + file.key(), file.value());
    if (fault.empty()) {
      ++good;
    } else {
      std::cout << file.key() << ": expected " << file.value() << ", got "
                << fault << '\n';
    }
  }
  std::cout << good << " of " << files.size() << " files are as expected\n";
  return good > 0 && good == files.size();
}

}  // namespace
}  // namespace tapeflow

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: tapeflow-check-files FOLDER\n";
    return 2;
  }
  return tapeflow::CheckFolder(std::string(argv[1]) + '/') ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

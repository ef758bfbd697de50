// Runs the tests that come with the onnx package, eagerly and traced.
//
//   tapeflow-onnx-node-tests FOLDER [PART_OF_NAME...]
//
// FOLDER is onnx/backend/test/data/node. It fails if a test gives a wrong
// value, crashes or has an error that is no refusal. With no names, it also
// fails if too few of the tests on the first six dtypes pass.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "src/io/onnx/proto.h"
#include "src/io/onnx/tensor_parser.h"
#include "tapeflow/onnx.h"

namespace tapeflow::internal::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int kLeastPassed = 1250;

// The exit status of the process that runs a test.
enum Outcome : uint8_t { kPassed, kRefused, kWrong, kNumOutcomes };
// Added to it if the inputs and outputs are all of the first six dtypes.
constexpr int kOfFirstSix = 64;

bool UsesFirstSixDTypes(const fs::path& file) {
  const ModelProto model = ReadModel(file);
  const auto is_of_six = [](const ValueInfoProto& info) {
    const auto type = FindElementType(info.element_type);
    return type && !IsWidened(*type) && !IsNarrow(DTypeOf(*type)) &&
           !IsComplex(DTypeOf(*type));
  };
  return std::ranges::all_of(model.graph.inputs, is_of_six) &&
         std::ranges::all_of(model.graph.outputs, is_of_six);
}

std::vector<Tensor> ReadTensors(const fs::path& folder,
                                const std::string& stem) {
  std::vector<Tensor> tensors;
  while (true) {
    const fs::path file = folder / Text(stem, "_", tensors.size(), ".pb");
    if (!fs::exists(file)) return tensors;
    const std::string bytes = ReadFileBytes(file);
    tensors.push_back(TensorParser(file).Parse(Message(bytes)).value.tensor);
  }
}

// Empty if they agree within the tolerances of onnx's own runner.
std::string Difference(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type())
    return Text("is ", actual.type(), " and not ", expected.type());
  if (IsComplex(actual.dtype())) {
    return Difference(RealPart(actual), RealPart(expected)) +
           Difference(ImagPart(actual), ImagPart(expected));
  }
  if (!IsFloating(actual.dtype()))
    return All(actual == expected).item<bool>() ? "" : "has other elements";
  const double relative = actual.dtype() == DType::kBFloat16 ? 0x1p-6 : 1e-3;
  const auto got = Cast(actual, DType::kFloat64).ToVector<double>();
  const auto wanted = Cast(expected, DType::kFloat64).ToVector<double>();
  for (size_t i = 0; i < got.size(); ++i) {
    const bool agrees = std::isfinite(wanted[i])
                            ? std::abs(got[i] - wanted[i]) <=
                                  1e-7 + relative * std::abs(wanted[i])
                            : got[i] == wanted[i] ||
                                  (std::isnan(got[i]) && std::isnan(wanted[i]));
    if (!agrees) return Text("has ", got[i], " and not ", wanted[i], " at ", i);
  }
  return "";
}

void Compare(const char* mode, const std::vector<Tensor>& actual,
             const std::vector<Tensor>& expected) {
  if (actual.size() != expected.size())
    Fail(mode, "gives ", actual.size(), " outputs");
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string difference = Difference(actual[i], expected[i]);
    if (!difference.empty()) Fail(mode, "output ", i, " ", difference);
  }
}

Outcome RunTest(const fs::path& folder) {
  const std::string path = folder / "model.onnx";
  try {
    const OnnxModel model = LoadOnnx(path);
    const auto traced = Trace(model);
    for (int set = 0;
         set == 0 || fs::exists(folder / Text("test_data_set_", set)); ++set) {
      const fs::path data = folder / Text("test_data_set_", set);
      const std::vector<Tensor> inputs = ReadTensors(data, "input");
      const std::vector<Tensor> expected = ReadTensors(data, "output");
      Compare("eager", model(inputs), expected);
      Compare("traced", traced(inputs), expected);
      Compare("replayed", traced(inputs), expected);
    }
    return kPassed;
  } catch (const Error& error) {
    const bool is_refusal = error.code() == ErrorCode::kUnimplemented;
    std::string message = error.what();
    if (const size_t at = message.find(path); at != std::string::npos)
      message.erase(0, at + path.size() + 3);
    std::cout << (is_refusal ? "refused " : "WRONG ")
              << folder.filename().string() << ": " << message << '\n';
    return is_refusal ? kRefused : kWrong;
  }
}

// In a process of its own, so that a crash is counted and the rest still run.
int StatusOfTest(const fs::path& folder) {
  constexpr unsigned kSecondsAllowed = 120;
  std::cout.flush();
  const pid_t child = fork();
  if (child == 0) {
    alarm(kSecondsAllowed);
    const int group =
        UsesFirstSixDTypes(folder / "model.onnx") ? kOfFirstSix : 0;
    const Outcome outcome = RunTest(folder);
    std::cout.flush();
    // A sanitizer ends a process with status 1, which must not pass for ours.
    std::_Exit(128 + group + outcome);
  }
  int status = 0;
  if (child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) &&
      WEXITSTATUS(status) >= 128)
    return WEXITSTATUS(status) - 128;
  std::cout << "WRONG " << folder.filename().string() << ": it crashed\n";
  return kWrong;
}

int RunAll(const fs::path& root, const std::vector<std::string>& names) {
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    const std::string name = entry.path().filename();
    const auto is_in_name = [&](const std::string& part) {
      return name.find(part) != std::string::npos;
    };
    if (fs::exists(entry.path() / "model.onnx") &&
        (names.empty() || std::ranges::any_of(names, is_in_name)))
      folders.push_back(entry.path());
  }
  std::ranges::sort(folders);
  std::array<int, kNumOutcomes> all = {}, six = {};
  for (const fs::path& folder : folders) {
    const int status = StatusOfTest(folder);
    ++all[status % kOfFirstSix];
    if (status >= kOfFirstSix) ++six[status % kOfFirstSix];
  }
  const auto report = [](const char* title, const auto& counts) {
    std::cout << title << ": " << counts[kPassed] << " passed, "
              << counts[kRefused] << " refused, " << counts[kWrong]
              << " wrong\n";
  };
  report("first six dtypes", six);
  report("all", all);
  const bool has_enough =
      names.empty() ? six[kPassed] >= kLeastPassed : !folders.empty();
  return has_enough && all[kWrong] == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace tapeflow::internal::onnx

int main(int argc, char** argv) {
  if (argc < 2 || !std::filesystem::is_directory(argv[1])) {
    std::cerr << "usage: tapeflow-onnx-node-tests FOLDER [PART_OF_NAME...]\n";
    return EXIT_FAILURE;
  }
  return tapeflow::internal::onnx::RunAll(argv[1], {argv + 2, argv + argc});
}

#include "tests/backends/c99/c_program.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <memory>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "src/core/host.h"
#include "src/core/read.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing {
namespace {

// Every array is a block of its own, and starts as bytes of 0xA5, so that a
// read of what was never written shows.
constexpr const char* kPrelude = R"(
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static void* fresh(size_t size) {
  return memset(malloc(size + !size), 0xA5, size);
}
static void* take(size_t size) {
  void* block = fresh(size);
  if (fread(block, 1, size, stdin) != size) exit(1);
  return block;
}
static void give(const void* block, size_t size) {
  if (fwrite(block, 1, size, stdout) != size) exit(1);
}
)";

class TemporaryDirectory {
 public:
  std::filesystem::path operator/(const char* name) const {
    return path_ / name;
  }
  bool Run(const std::string& command) const {
    // NOLINTNEXTLINE(bugprone-command-processor): the test wrote the command.
    return std::system(("cd '" + path_.string() + "' && " + command).c_str()) ==
           0;
  }

 private:
  Scratch scratch_;
  std::filesystem::path path_ = scratch_.folder();
};

int64_t SizeInBytes(const Tensor& x) {
  return x.size() * internal::SizeOf(x.dtype());
}

void AppendBytes(const Tensor& x, std::string& bytes) {
  std::vector<double> aligned(x.size());
  internal::ToMemory(internal::HostValue(x, "Test"), aligned.data());
  if (aligned.empty()) return;
  bytes.append(reinterpret_cast<const char*>(aligned.data()), SizeInBytes(x));
}

Tensor ReadLike(const Tensor& like, std::istream& in) {
  std::string bytes(SizeInBytes(like), 0);
  in.read(bytes.data(), SizeInBytes(like));
  return internal::FromMemory("Test", like.type(), bytes.data());
}

void CheckSame(const Tensor& actual, const Tensor& expected,
               const CheckOptions& options) {
  if (internal::IsNarrow(expected.dtype())) {
    // An error in float32 can at most change one rounding.
    const double error =
        std::min(options.epsilons, 1.0) * internal::EpsilonOf(expected.dtype());
    CHECK_THAT(actual, IsCloseTo(expected, error,
                                 options.absolute ? error : error * 1e-30));
    return;
  }
  internal::VisitDType(expected.dtype(), [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      const double error = options.epsilons * std::numeric_limits<T>::epsilon();
      const double floor =
          options.absolute ? error
                           : options.epsilons * std::numeric_limits<T>::min();
      CHECK_THAT(actual, IsCloseTo(expected, error, floor));
    } else {
      CHECK(actual.ToVector<T>() == expected.ToVector<T>());
    }
  });
}

}  // namespace

void CProgram::Add(const std::string& label, const Function& function,
                   const Tensors& inputs, const CheckOptions& options) {
  const std::string name = absl::StrCat("function", calls_.size());
  Tensors outputs;  // Of the trace, for their types.
  const auto noting_outputs = [&](const Tensors& x) {
    Tensors y = function(x);
    for (const Tensor& each : y)
      outputs.push_back(Zeros(each.shape(), each.dtype()));
    return y;
  };
  const std::string code =
      ExportC(Trace(noting_outputs).GraphFor(inputs),
              {.name = name, .description = options.description});

  std::string driver;
  std::string arguments;
  std::string release;
  const auto add_block = [&](const std::string& block,
                             const std::string& init) {
    absl::StrAppend(&driver, "  void* ", block, " = ", init, ";\n");
    absl::StrAppend(&arguments, arguments.empty() ? "" : ", ", block);
    absl::StrAppend(&release, "  free(", block, ");\n");
  };
  add_block("work", "fresh(sizeof(" + name + "_workspace))");
  if (code.find(name + "_init(") != std::string::npos) {
    add_block("state", "fresh(sizeof(" + name + "_state))");
    driver += "  " + name + "_init(state);\n";
  }
  std::string give_variables;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t size = SizeInBytes(inputs[i]);
    add_block(absl::StrCat("in", i), absl::StrCat("take(", size, ")"));
    AppendBytes(inputs[i], input_bytes_);
    if (inputs[i].handle().assignable())
      absl::StrAppend(&give_variables, "  give(in", i, ", ", size, ");\n");
  }
  std::string give_outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int64_t size = SizeInBytes(outputs[i]);
    add_block(absl::StrCat("out", i), absl::StrCat("fresh(", size, ")"));
    absl::StrAppend(&give_outputs, "  give(out", i, ", ", size, ");\n");
  }

  for (int i = 0; i < options.calls; ++i) {
    absl::StrAppend(&driver, "  if (putchar(", name, "(", arguments,
                    ")) == 0) {\n", give_outputs, give_variables, "  }\n");
    Call call = {absl::StrCat(label, ", call ", i), options};
    try {
      call.expected = function(inputs);
      for (const Tensor& input : inputs) {
        if (input.handle().assignable()) call.expected.push_back(input);
      }
      // A variable's value now, not its last.
      for (Tensor& each : call.expected) each = StopGradient(each);
    } catch (const Error& error) {
      const auto says = [&](std::string_view part) {
        return std::string_view(error.what()).find(part) !=
               std::string_view::npos;
      };
      call.status = says("nothing was updated")              ? 3
                    : says("max_iterations")                 ? 4
                    : error.code() == ErrorCode::kOutOfRange ? 1
                    : says("the matrix")                     ? 2
                                                             : 4;
    }
    calls_.push_back(call);
  }
  absl::StrAppend(&functions_, code, "static void run_", name, "(void) {\n",
                  driver, release, "}\n");
  absl::StrAppend(&main_, "  run_", name, "();\n");
}

void CProgram::Check(const std::string& optimization) const {
  const TemporaryDirectory directory;
  std::ofstream(directory / "program.c")
      << kPrelude << functions_ << "int main(void) {\n"
      << main_ << "  return 0;\n}\n";
  std::ofstream(directory / "inputs", std::ios::binary) << input_bytes_;
  REQUIRE(directory.Run("${CC:-cc} -std=c99 -pedantic -Wall -Wextra -Werror " +
                        optimization + " program.c -o program -lm"));
  REQUIRE(directory.Run("./program <inputs >outputs"));

  std::ifstream results(directory / "outputs", std::ios::binary);
  for (const Call& call : calls_) {
    INFO(call.label);
    REQUIRE(results.get() == call.status);
    for (size_t output = 0; output < call.expected.size(); ++output) {
      CAPTURE(output);
      const Tensor& expected = call.expected[output];
      CheckSame(ReadLike(expected, results), expected, call.options);
    }
  }
  CHECK(results.get() == std::ifstream::traits_type::eof());
}

}  // namespace tapeflow::testing

// What the file of one GradBench eval is written against.

#ifndef TAPEFLOW_BENCH_GRADBENCH_EVAL_H_
#define TAPEFLOW_BENCH_GRADBENCH_EVAL_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tapeflow::gradbench {

// A view of a JSON value, which lasts only while a job is being made. Asking
// for what is not there throws.
class Input {
 public:
  explicit Input(const nlohmann::json& json) : json_(&json) {}

  Input operator[](const std::string& key) const;

  double AsDouble() const;
  int64_t AsInteger() const;
  bool AsBool() const;

  // The sizes of nested arrays. Throws if they are ragged.
  std::vector<int64_t> Shape() const;
  // Their elements in row-major order.
  std::vector<double> Doubles() const;
  std::vector<int64_t> Integers() const;
  // The same, but throws unless the arrays have this shape.
  std::vector<double> Doubles(const std::vector<int64_t>& shape) const;

 private:
  const nlohmann::json* json_;
};

// A JSON value to send.
class Output {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Output(double value);
  Output(int64_t value);
  Output(const std::vector<double>& values);
  Output(const std::vector<int64_t>& values);
  // NOLINTEND(google-explicit-constructor)

  // Nested arrays, from their elements in row-major order.
  static Output Array(const std::vector<double>& values,
                      const std::vector<int64_t>& shape);
  static Output Object(
      std::initializer_list<std::pair<const char*, Output>> members);

  const nlohmann::json& json() const { return *json_; }

 private:
  Output() = default;

  std::shared_ptr<const nlohmann::json> json_;
};

// One function on one input. Only `run` counts as a run, and `output` tells
// what the last one computed.
struct Job {
  std::function<void()> run;
  std::function<Output()> output;
};

// The job that times `compute()` and sends `format(result)`.
template <class Compute, class Format>
Job MakeJob(Compute compute, Format format) {
  const auto result = std::make_shared<std::optional<decltype(compute())>>();
  return {[result, compute = std::move(compute)]() mutable {
            result->reset();
            result->emplace(compute());
          },
          [result, format = std::move(format)]() -> Output {
            return format(result->value());
          }};
}

// The same, for a result that is a number or a vector.
template <class Compute>
Job MakeJob(Compute compute) {
  return MakeJob(std::move(compute),
                 [](const auto& result) { return Output(result); });
}

struct Function {
  const char* name;
  // Reads the input and does any one-off work, such as tracing. Its time is
  // reported as "prepare".
  Job (*prepare)(const Input& input);
};

// Each eval's file defines one of these at namespace scope.
struct Eval {
  Eval(const char* name, std::initializer_list<Function> functions);
};

}  // namespace tapeflow::gradbench

#endif  // TAPEFLOW_BENCH_GRADBENCH_EVAL_H_

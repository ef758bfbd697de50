// Builds a Program step by step. It runs each step on every example as it is
// added, so the generator can choose the next one by the values.

#ifndef TAPEFLOW_TESTS_RANDOM_PROGRAMS_BUILDER_H_
#define TAPEFLOW_TESTS_RANDOM_PROGRAMS_BUILDER_H_

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tests/random_programs/program.h"
#include "tests/support/callable.h"

namespace tapeflow::testing {

// Draws that are the same with every standard library. Make one draw in an
// expression: compilers order the arguments of a call differently.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  // Both ends are included.
  int64_t Between(int64_t low, int64_t high);
  bool OneIn(int64_t n) { return Between(1, n) == 1; }
  template <class Range>
  auto Among(const Range& choices) {
    return choices[Between(0, std::ssize(choices) - 1)];
  }
  // Elements in [-1, 1]. Coarse ones are multiples of 1/16, which often tie and
  // whose sums of products are exact.
  Tensor Draw(const TensorType& type, bool coarse = false);

 private:
  std::mt19937_64 engine_;
};

class ProgramBuilder {
 public:
  // The position of a step.
  using Value = int;
  using Op = Callable<Tensor(const Tensors&)>;

  static constexpr int kNumExamples = 3;
  // Tame values are no larger than this.
  static constexpr double kBound = 4;

  // `precision` is the narrowest floating dtype that the program will use.
  ProgramBuilder(uint64_t seed, DType precision, Dice& dice);

  Value AddInput(const TensorType& type, bool shared, bool coarse);
  Value AddConstant(const Tensor& constant);
  Value AddVariable(const TensorType& type);
  // Adds the op, and then a scaling if its result is floating and not tame.
  Value AddOp(std::string text, std::vector<Value> operands, Op op);
  void AddAssign(Value variable, Value value);

  // Whether a branch on `a` and `b` goes the same way however they are rounded:
  // they are exact, or nowhere close.
  bool ComparesSafely(Value a, Value b) const;
  bool ComparesSafely(Value a, double b) const;
  // The same for the choice of the largest and the smallest along `axes`.
  bool HasSafeExtremes(Value x, absl::Span<const int64_t> axes) const;

  TensorType type(Value value) const { return program_.steps[value].type; }
  // Oldest first.
  const std::vector<Value>& floating_values() const { return floating_; }
  const std::vector<Value>& variables() const { return variables_; }
  int num_ops() const { return num_ops_; }
  // The floating results of ops that nothing reads.
  std::vector<Value> UnusedResults() const;

  Program Finish(std::vector<Value> outputs) &&;

 private:
  struct Known {
    Tensors examples;
    // No rounding went into it, so any correct evaluation gives these bits.
    bool exact = false;
  };

  Value Append(Program::Step step, Known known);
  Known Evaluate(const Program::Step& step) const;

  Dice& dice_;
  double margin_;
  Program program_;
  std::vector<Known> known_;
  std::vector<Value> floating_;
  std::vector<Value> variables_;
  int num_ops_ = 0;
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_RANDOM_PROGRAMS_BUILDER_H_

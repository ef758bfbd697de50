// The table of op cases. Every test in op_table_test.cc runs on every row, so a
// new op needs only a row in its family's file.

#ifndef TAPEFLOW_TESTS_OPS_OP_CASE_H_
#define TAPEFLOW_TESTS_OPS_OP_CASE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/core/tensor.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"

namespace tapeflow::testing {

using Tensors = std::vector<Tensor>;

// Lets a row return one output, or a vector of them.
template <class T>
struct OneOrMore {
  // NOLINTBEGIN(google-explicit-constructor)
  OneOrMore(T one) { all.push_back(std::move(one)); }
  OneOrMore(std::vector<T> more) : all(std::move(more)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<T> all;
};

// How to draw one input: uniformly, and rounded unless its dtype is floating.
struct Input {
  double low = -3;
  double high = 3;
  // Set for an input, such as indices or a mask, whose dtype never varies.
  std::optional<DType> dtype = {};
  // Turns the draw into a special input, such as a positive definite matrix.
  Callable<Array(Array)> prepare = nullptr;
  // The op is an effect on this input. It is then not batched or
  // differentiated.
  bool variable = false;
};

// Valid indices, of both signs, for an axis of `size`.
Input Indices(int64_t size, DType dtype = DType::kInt64);
// The same values whatever is drawn.
Input Fixed(Numbers values, DType dtype = DType::kInt64);

enum class DTypes : uint8_t { kFloating, kNumeric, kAll, kBool };

// One shape for each input.
using Shapes = std::vector<Sizes>;

// A set of shapes with an input of more elements than this is there to run on
// several threads, and only its values are checked.
inline constexpr int64_t kMaxSmallSize = 2000;

struct OpCase {
  std::string name;
  // It may move from the inputs, so that the op can reuse their memory.
  Callable<OneOrMore<Tensor>(Tensors&)> op;
  Callable<OneOrMore<Array>(const Arrays&)> reference;
  // Include odd sizes, an empty input and a large one.
  std::vector<Shapes> shapes;
  DTypes dtypes = DTypes::kFloating;
  // The last serves any further inputs.
  std::vector<Input> inputs = {Input{}};
  // The relative and absolute error allowed in a value, in units of the
  // dtype's epsilon. Derivatives get a fixed multiple of it.
  double tolerance = 16;
  // False if the derivative is by design not that of the value.
  bool matches_differences = true;
  // Ops that the row runs but no graph shows: they are folded or expanded.
  std::vector<std::string> untraced_ops = {};
};
using OpCases = std::vector<OpCase>;

// A family's file adds its rows with: const OpFamily kFamily(Rows);
struct OpFamily {
  explicit OpFamily(OpCases (*rows)());
};

// A row at one dtype and one set of shapes, with its inputs drawn.
struct Sample {
  Sample(const OpCase& of_row, DType of_dtype, const Shapes& shapes,
         uint64_t seed = 0);

  // New tensors, which share nothing with those of another call.
  Tensors MakeInputs() const;
  const Input& input(size_t i) const;
  Shapes shapes() const;
  bool has_effects() const;

  const OpCase& row;
  DType dtype;
  Arrays arrays;
};

enum class Size : uint8_t { kSmall, kLarge };

// Calls `test` on every sample of that size, and names the sample in failures.
void ForEachSample(Size size, const Callable<void(const Sample&)>& test);

// The same on the small samples, as a long Sweep: some runs leave samples out.
void SweepSamples(const Callable<void(const Sample&)>& test);

// Integers wrap, as the ops' do.
Tensor ToTensor(const Array& array);

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_OPS_OP_CASE_H_

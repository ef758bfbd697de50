// A program being generated, and the choice of operands for its next step.

#ifndef TAPEFLOW_TESTS_RANDOM_PROGRAMS_DRAFT_H_
#define TAPEFLOW_TESTS_RANDOM_PROGRAMS_DRAFT_H_

#include <array>
#include <cstdint>
#include <optional>

#include "tapeflow/core/tensor.h"
#include "tests/random_programs/builder.h"
#include "tests/random_programs/generator.h"
#include "tests/support/callable.h"

namespace tapeflow::testing {

class Draft {
 public:
  using Value = ProgramBuilder::Value;

  // Starts with one input.
  Draft(uint64_t seed, const ProgramOptions& options);

  Dice& dice() { return dice_; }
  ProgramBuilder& builder() { return builder_; }
  Shape shape(Value x) const { return builder_.type(x).shape; }
  DType dtype(Value x) const { return builder_.type(x).dtype; }
  int64_t rank(Value x) const { return std::ssize(shape(x)); }
  // Whether the program may have both floating dtypes.
  bool mixes_dtypes() const { return mixes_dtypes_; }
  // Whether a value may have this many elements.
  bool Fits(int64_t elements) const { return elements <= max_elements_; }

  // One of a few sizes, so that shapes often match.
  int64_t AnySize() { return dice_.Among(sizes_); }
  // A floating value, most often a recent one.
  Value AnyValue();
  // The same, of at least this rank, which is at most 2.
  Value AnyValueOfRank(int64_t min_rank);
  // A value of this type: one that is there, or a new leaf.
  Value ValueOf(DType of_dtype, const Dims& dims);
  // A value that broadcasts with `x`.
  Value PartnerOf(Value x);
  // A new input, constant or variable.
  Value NewLeaf(const TensorType& type);

 private:
  std::optional<Value> Find(const Callable<bool(Value)>& suits);

  Dice dice_;
  bool has_variables_;
  DType dtype_;
  bool mixes_dtypes_;
  ProgramBuilder builder_;
  std::array<int64_t, 3> sizes_ = {};
  int64_t max_elements_;
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_RANDOM_PROGRAMS_DRAFT_H_

// Appends instructions to a nest, and leaves out those whose results are known.

#ifndef TAPEFLOW_SRC_COMPILER_LOOPS_NEST_WRITER_H_
#define TAPEFLOW_SRC_COMPILER_LOOPS_NEST_WRITER_H_

#include <cstdint>
#include <utility>

#include "src/compiler/loops/kernel.h"

namespace tapeflow::internal::loops {

// Each member gives the position of the instruction that has the result.
class NestWriter {
 public:
  explicit NestWriter(Dims extents) { nest_.extents = std::move(extents); }

  int32_t Constant(DType dtype, uint64_t bits);
  int32_t Padding(DType dtype);
  int32_t Load(DType dtype, Access access);
  int32_t Inside(const PerLoop<Range>& bounds);
  int32_t Apply(const OpDef& op, DType dtype, std::array<int32_t, 3> operands);
  // A store, or with `op` a reduction.
  void Write(const Access& access, int32_t value, const OpDef* op = nullptr);

  // The nest, without the instructions that no write needs.
  Nest Finish() &&;

 private:
  int32_t Add(const Instruction& instruction, const Access* access = nullptr);
  // Fits the bounds to the extents. Gives false if no point is within them.
  bool Clip(PerLoop<Range>& bounds) const;
  bool IsNumber(int32_t value, double number) const;
  // The result, if it is one of the operands, and otherwise -1.
  int32_t Folded(const OpDef& op, const std::array<int32_t, 3>& operands) const;

  Nest nest_;
};

// The part of `nest` that has `extents` points from `corner` on.
Nest PartOf(const Nest& nest, const PerLoop<int64_t>& corner, Dims extents);

}  // namespace tapeflow::internal::loops

#endif  // TAPEFLOW_SRC_COMPILER_LOOPS_NEST_WRITER_H_

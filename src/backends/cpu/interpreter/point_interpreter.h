// Runs a nest of one point on any processor. NestInterpreter would spend a call
// of a loop on each number.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_POINT_INTERPRETER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_POINT_INTERPRETER_H_

#include <array>
#include <cstdint>
#include <vector>

#include "src/compiler/loops/kernel.h"

namespace tapeflow::internal {

class PointInterpreter {
 public:
  // The nest loads and stores doubles, without bounds, and does not reduce.
  explicit PointInterpreter(const loops::Nest& nest);

  int64_t frame_bytes() const { return std::ssize(steps_) * 8; }
  void Run(char* const* buffers, char* frame) const;

 private:
  enum class Kind : uint8_t {
    kConstant,
    kLoad,
    kStore,
    kAdd,
    kSub,
    kMul,
    kDiv,
    kNeg,
    kChainMul,
    kLess,
    kWhere,
    kCast,
    kOther,
  };
  // Step i leaves its result in double i of the frame, and a bool is 0 or 1.
  struct Step {
    Kind kind;
    uint8_t detail;  // The buffer, or the formula.
    // Steps; a step and an offset; or the halves of a constant.
    std::array<int32_t, 3> operands;
  };

  // Steps of one kind, which run with no branch between them.
  struct Series {
    Kind kind;
    int32_t count;
  };

  static Step StepOf(const loops::Nest& nest, const loops::Instruction& each);

  std::vector<Step> steps_;
  std::vector<Series> series_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_POINT_INTERPRETER_H_

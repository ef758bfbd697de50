#ifndef TAPEFLOW_TRANSFORMS_CHECK_NUMERICS_H_
#define TAPEFLOW_TRANSFORMS_CHECK_NUMERICS_H_

#include <functional>
#include <string>

namespace tapeflow {

// What CheckNumerics found in one call of an op.
struct NumericsReport {
  enum class Kind {
    kNan,           // The op made a NaN from inputs that had none.
    kInfinity,      // The op made an infinity from finite inputs.
    kHiddenByZero,  // In the chain rule, a zero met an infinity or a NaN.
  };

  Kind kind = Kind::kNan;
  // The op that the program called, and whether it was its derivative.
  std::string op;
  bool in_derivative = false;
  // "model.cc:12". It needs a program built with -g, and binutils' addr2line.
  std::string location;
  // All of the above as a sentence, with the element and the shapes.
  std::string message;
};

// Switches checking of every op on or off, for all threads. Setting
// TAPEFLOW_CHECK_NUMERICS=1 starts a program with it on. The first op with
// something to report throws an Error with the message; or, if there is an
// `on_report`, that is told of each and the program goes on.
//
// It is slow, and traced functions run op by op.
void CheckNumerics(
    bool enabled,
    std::function<void(const NumericsReport&)> on_report = nullptr);

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_CHECK_NUMERICS_H_

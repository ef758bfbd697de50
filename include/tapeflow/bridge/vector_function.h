#ifndef TAPEFLOW_BRIDGE_VECTOR_FUNCTION_H_
#define TAPEFLOW_BRIDGE_VECTOR_FUNCTION_H_

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// A function between float64 vectors, whose derivatives are such functions too.
class VectorFunction {
 public:
  using Doubles = std::vector<double>;
  using Linearized = std::pair<Doubles, std::function<Doubles(const Doubles&)>>;

  // Later calls of `f` see the random draws and variables of the first.
  // `is_kept` says that a tape keeps it, so that those calls may come after
  // something that it captures has changed.
  static VectorFunction Repeatable(std::function<Tensor(const Tensor&)> f,
                                   bool is_kept);

  Doubles operator()(const Doubles& x) const;
  // The result, and a pullback that does not call the function again.
  Linearized Linearize(const Doubles& x) const;
  // These take the `count` inputs followed by dx or by dy.
  VectorFunction Pushforward(size_t count) const;
  VectorFunction Pullback(size_t count) const;

 private:
  explicit VectorFunction(std::function<Tensor(const Tensor&)> f)
      : f_(std::move(f)) {}

  std::function<Tensor(const Tensor&)> f_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BRIDGE_VECTOR_FUNCTION_H_

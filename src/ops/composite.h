// Functions that are composed of ops, and compute with their tensors' sizes.
//
// The components of a parallel tensor may differ in shape, and it then has no
// sizes to read. Apply sees to that for an op's shape rule, kernel, expansion
// and gradient. Composite does the same for a function.

#ifndef TAPEFLOW_SRC_OPS_COMPOSITE_H_
#define TAPEFLOW_SRC_OPS_COMPOSITE_H_

#include <type_traits>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "src/core/built_ins.h"
#include "src/core/ragged.h"

namespace tapeflow::internal {

// Unpacks `inputs`, of which one is parallel, calls `f` on each component and
// packs the results, all differentiably.
std::vector<Tensor> MapComponents(Inputs inputs, ListFunction f);

// Gives body(inputs), which is a Tensor or a vector of them. The body may be
// run for each component, so it must read the tensors that it is handed, and
// change nothing that it captures.
template <class Body>
auto Composite(Inputs inputs, const Body& body) -> decltype(body(inputs)) {
  if (!AnyRagged(inputs)) [[likely]]
    return body(inputs);
  std::vector<Tensor> results =
      MapComponents(inputs, [&](absl::Span<const Tensor> parts) {
        return std::vector<Tensor>{Composite(Inputs(Borrow(parts)), body)};
      });
  if constexpr (std::is_same_v<decltype(body(inputs)), Tensor>) {
    return std::move(results[0]);
  } else {
    return results;
  }
}

template <class Body>
auto Composite(const Tensor& x, const Body& body) {
  return Composite(Inputs({&x}), [&](Inputs own) { return body(*own[0]); });
}

template <class Body>
auto Composite(const Tensor& a, const Tensor& b, const Body& body) {
  return Composite(Inputs({&a, &b}),
                   [&](Inputs own) { return body(*own[0], *own[1]); });
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_COMPOSITE_H_

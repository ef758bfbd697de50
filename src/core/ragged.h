// Ragged tensors: those of a parallel device whose components differ in shape.
//
// Their type has unknown sizes, which an op's kernel never sees, but which
// would mislead any code that computes with a shape. So such code, be it a
// composite function or a transform's rule, runs on one component at a time.

#ifndef TAPEFLOW_SRC_CORE_RAGGED_H_
#define TAPEFLOW_SRC_CORE_RAGGED_H_

#include <algorithm>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/core/op.h"
#include "src/core/placement.h"

namespace tapeflow::internal {

// A size on which they differ is unknown. Throws in the name of `who` unless
// they have one dtype and rank.
TensorType TypeOfComponents(const char* who, Inputs components);

bool HasUnknownSize(const Shape& shape);

// The device of the first of `tensors` that is on a parallel one, or null.
AbstractDevice* ParallelDeviceOf(Inputs tensors);

// AnyRagged, once devices are in use.
bool HasRagged(Inputs tensors);

inline bool AnyRagged(Inputs tensors) {
  return DevicesInUse() && HasRagged(tensors);
}

template <class... Tensors>
bool IsRagged(const Tensors&... tensors) {
  return AnyRagged({&tensors...});
}

// A graph has fixed shapes. Trace catches this and runs its function eagerly.
struct RaggedError : Error {
  using Error::Error;
};

[[noreturn]] void ThrowRagged(const char* who, const TensorType& type);

inline void RefuseRagged(const char* who, absl::Span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (IsRagged(tensor)) ThrowRagged(who, tensor.type());
  }
}

// Unpacks `inputs`, of which one is parallel, calls `f` on each component and
// packs the results, all differentiably. Defined with those ops.
std::vector<Tensor> MapComponents(
    Inputs inputs,
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> f);

// The same for f(arguments...), which gives a Tensor or a vector of them.
template <class F, class... Arguments>
auto ByComponent(const F& f, const Arguments&... arguments) {
  InputList inputs;
  const auto collect = [&]<class T>(const T& argument) {
    if constexpr (std::is_same_v<T, Tensor>) inputs.push_back(&argument);
  };
  (collect(arguments), ...);
  constexpr bool kGivesOne = std::is_same_v<decltype(f(arguments...)), Tensor>;
  std::vector<Tensor> results =
      MapComponents(inputs, [&](absl::Span<const Tensor> parts) {
        const auto own = [&]<class T>(const T& argument) -> const T& {
          if constexpr (std::is_same_v<T, Tensor>) {
            return parts[std::ranges::find(inputs, &argument) - inputs.begin()];
          } else {
            // It is one of `arguments`, which outlive the call.
            // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
            return argument;
          }
        };
        return std::vector<Tensor>{f(own(arguments)...)};
      });
  if constexpr (kGivesOne) {
    return Tensor(std::move(results[0]));
  } else {
    return results;
  }
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_RAGGED_H_

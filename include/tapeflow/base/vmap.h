// Vmap, which works on tensors or on scalars according to its arguments.

#ifndef TAPEFLOW_BASE_VMAP_H_
#define TAPEFLOW_BASE_VMAP_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/differentiator.h"
#include "tapeflow/base/mistakes.h"
#include "tapeflow/base/tree.h"

namespace tapeflow {

// For an argument that every example shares.
inline constexpr std::nullopt_t kUnmapped = std::nullopt;

// Which axes Vmap maps over. A negative one counts from the end.
struct VmapOptions {
  // For each argument, the axis of its tensors to map over, or kUnmapped. Empty
  // means axis 0 of them all. A vector of scalars has only axis 0.
  std::vector<std::optional<int64_t>> in_axes = {};
  // Where the mapped axis goes in each output.
  int64_t out_axis = 0;
};

namespace internal {

// Specialised for Tensor and for double, with a static Call<kShared>(f,
// options, arguments...).
template <class Leaf>
struct VmapImpl;

// On scalars, the function gets a whole vector or one element of it, and those
// are two types. So which arguments are kUnmapped must be known when compiling.
// It is, as a bit for each of this many, if the options are written in braces.
inline constexpr size_t kMaxSharedArguments = 6;

template <class... Axes>
constexpr unsigned SharedAmong() {
  unsigned shared = 0;
  size_t position = 0;
  ((shared |=
    position < kMaxSharedArguments && std::is_same_v<Axes, std::nullopt_t>
        ? 1U << position
        : 0,
    ++position),
   ...);
  return shared;
}

// Axes that only a list with kUnmapped at the bits of kShared converts to.
template <unsigned kShared>
struct BracedAxes {
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::convertible_to<std::optional<int64_t>>... Each>
    requires(SharedAmong<Each...>() == kShared)
  BracedAxes(Each... each) : list{std::optional<int64_t>(each)...} {}
  BracedAxes(std::vector<std::optional<int64_t>> axes)
    requires(kShared == 0)
      : list(std::move(axes)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<std::optional<int64_t>> list;
};

template <unsigned kShared>
struct BracedVmapOptions {
  BracedAxes<kShared> in_axes;
  int64_t out_axis = 0;
};
template <>
struct BracedVmapOptions<0> {
  BracedAxes<0> in_axes = {};
  int64_t out_axis = 0;
};

// A vector, an array or a span. Eigen's types are leaves, and a map has no
// order of examples.
template <class T>
concept ExampleRange = RangeNode<T> && !requires { typename T::Scalar; } &&
                       requires(const T& range) { range.data(); };

template <class F, unsigned kShared>
struct VmapFunction {
  template <class... Args>
  auto operator()(const Args&... args) const {
    using Leaf = std::conditional_t<(ExampleRange<Args> || ...),
                                    LeafKind<Args...>, Tensor>;
    if constexpr (requires { sizeof(VmapImpl<Leaf>); }) {
      return VmapImpl<Leaf>::template Call<kShared>(f, options, args...);
    } else {
      return Refuse<Mistake::kNothingToMap, F>();
    }
  }

  mutable F f;
  VmapOptions options;
};

}  // namespace internal

// Turns a function of one example into a function of a batch. On tensors, the
// result is that of calling `f` on each slice and stacking, but each op runs
// only once. On scalars it maps over vectors and gives one, and under Trace the
// examples share SIMD lanes and threads.
//
//   auto per_example = Vmap(Grad(loss), {.in_axes = {kUnmapped, 0, 0}});
//   auto gradients = per_example(parameters, inputs, labels);
template <class F, std::same_as<VmapOptions> Options>
auto Vmap(F f, const Options& options) {
  return internal::Transformed<internal::VmapFunction<F, 0>, F>(std::move(f),
                                                                options);
}
template <class F>
auto Vmap(F f) {
  return Vmap(std::move(f), VmapOptions());
}

// Braces deduce no type, so there is an overload for each set of arguments.
#define TAPEFLOW_VMAP_1(shared)                                           \
  template <class F>                                                      \
  auto Vmap(F f, internal::BracedVmapOptions<(shared)> options) {         \
    return internal::Transformed<internal::VmapFunction<F, (shared)>, F>( \
        std::move(f),                                                     \
        VmapOptions{std::move(options.in_axes.list), options.out_axis});  \
  }
#define TAPEFLOW_VMAP_4(first) \
  TAPEFLOW_VMAP_1(first)       \
  TAPEFLOW_VMAP_1((first) + 1) \
  TAPEFLOW_VMAP_1((first) + 2) TAPEFLOW_VMAP_1((first) + 3)
#define TAPEFLOW_VMAP_16(first) \
  TAPEFLOW_VMAP_4(first)        \
  TAPEFLOW_VMAP_4((first) + 4)  \
  TAPEFLOW_VMAP_4((first) + 8) TAPEFLOW_VMAP_4((first) + 12)
TAPEFLOW_VMAP_16(0)
TAPEFLOW_VMAP_16(16)
TAPEFLOW_VMAP_16(32)
TAPEFLOW_VMAP_16(48)
#undef TAPEFLOW_VMAP_1
#undef TAPEFLOW_VMAP_4
#undef TAPEFLOW_VMAP_16

}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_VMAP_H_

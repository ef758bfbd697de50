#ifndef TAPEFLOW_TRANSFORMS_VMAP_H_
#define TAPEFLOW_TRANSFORMS_VMAP_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/transforms/tensor_mistakes.h"

namespace tapeflow {

// For an argument that every example shares.
inline constexpr std::nullopt_t kUnmapped = std::nullopt;

// Which axes Vmap maps over. A negative one counts from the end.
struct VmapOptions {
  // For each argument, the axis of its tensors to map over, or kUnmapped. Empty
  // means axis 0 of them all.
  std::vector<std::optional<int64_t>> in_axes = {};
  // Where the mapped axis goes in each output.
  int64_t out_axis = 0;
};

namespace internal {

class BatchLevel;

// One run of a function on a whole batch.
class BatchPass {
 public:
  BatchPass(const VmapOptions& options, size_t num_arguments);
  ~BatchPass();

  template <class Tree>
  void MapArgument(size_t argument, Tree& tree) {
    VisitTensors(
        "", [&](const TreePath*, Tensor& leaf) { Map(argument, leaf); }, tree);
  }
  // Throws if nothing was mapped.
  void Start() const;
  // Gives an output its batch axis.
  void Stack(Tensor& output) const;

 private:
  void Map(size_t argument, Tensor& leaf);

  const VmapOptions& options_;
  std::unique_ptr<BatchLevel> level_;
};

template <class F>
struct VmapFunction {
  template <class... Args>
  auto operator()(const Args&... args) const {
    constexpr Mistake kMistake =
        !(TensorTree<Args> || ...) && (HidesTensors<Args> || ...)
            ? Mistake::kNeedsFields
            : MistakeInCall<ReturnsTensors, F, Applied<Args>...>();
    if constexpr (kMistake != Mistake::kNone) {
      return Refuse<kMistake, F>();
    } else {
      auto arguments = std::make_tuple(OwningCopy(args)...);
      BatchPass pass(options, sizeof...(Args));
      std::apply(
          [&, i = size_t{0}](auto&... each) mutable {
            (pass.MapArgument(i++, each), ...);
          },
          arguments);
      pass.Start();
      auto result = OwningCopy(std::apply(f, std::as_const(arguments)));
      VisitTensors(
          "", [&](const TreePath*, Tensor& leaf) { pass.Stack(leaf); }, result);
      return result;
    }
  }

  mutable F f;
  VmapOptions options;
};

}  // namespace internal

// Turns a function of one example into a function of a batch. The result is
// that of calling `f` on each slice and stacking, but each op runs only once.
//
//   auto per_example = Vmap(Grad(loss), {.in_axes = {kUnmapped, 0, 0}});
//   auto gradients = per_example(parameters, inputs, labels);
template <class F>
auto Vmap(F f, VmapOptions options = {}) {
  return internal::Transformed<internal::VmapFunction<F>, F>(
      std::move(f), std::move(options));
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_VMAP_H_

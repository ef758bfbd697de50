// Vmap on tensors.

#ifndef TAPEFLOW_TRANSFORMS_VMAP_H_
#define TAPEFLOW_TRANSFORMS_VMAP_H_

#include <cstddef>
#include <memory>
#include <tuple>
#include <utility>

#include "tapeflow/base/vmap.h"  // IWYU pragma: export
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/transforms/tensor_mistakes.h"

namespace tapeflow::internal {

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

template <>
struct VmapImpl<Tensor> {
  template <unsigned kShared, class F, class... Args>
  static auto Call(F& f, const VmapOptions& options, const Args&... args) {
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
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_VMAP_H_

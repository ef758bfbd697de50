#ifndef TAPEFLOW_TAPE_TAPE_H_
#define TAPEFLOW_TAPE_TAPE_H_

#include <initializer_list>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {

class GradientRegistry;

namespace internal {
class ExplicitTape;
}  // namespace internal

// For example Tape tape({.persistent = true}).
struct TapeOptions {
  // Allows many calls of Gradient. Otherwise there is one, which frees what the
  // tape saved as it goes.
  bool persistent = false;
  // Makes it an error, and not zeros, if the targets do not depend on a source.
  bool strict = false;
  // Null for the default registry.
  const GradientRegistry* registry = nullptr;
};

// Records what is computed from the tensors that it watches:
//
//   Tape tape;
//   tape.Watch(x);
//   Tensor y = Sum(x * x);
//   Tensor dx = tape.Gradient(y, x);
//
// For a higher derivative, make and watch on the outer tape first. A tape
// belongs to the thread that made it. Once it is used up or destroyed, its
// tensors are plain values.
class Tape {
 public:
  explicit Tape(TapeOptions options = {});
  Tape(Tape&&) noexcept;
  Tape& operator=(Tape&&) noexcept;
  ~Tape();

  // Rebinds a floating tensor to a handle that records. Earlier copies of a
  // plain tensor do not, but every copy of a variable does. A tape watches
  // nothing by itself, not even variables.
  void Watch(Tensor& tensor);
  // The same for each tensor of a tree.
  template <internal::TensorTree Tree>
    requires(!std::is_const_v<Tree>)
  void Watch(Tree& tree) {
    ForEachLeaf([this](Tensor& leaf) { Watch(leaf); }, tree);
  }

  // The gradient of Sum(target * output_gradient) by `source`, which is watched
  // or was computed on this tape. An undefined output gradient means ones.
  Tensor Gradient(const Tensor& target, const Tensor& source,
                  const Tensor& output_gradient = {});
  // By several sources, as in Gradient(y, {a, b}), in one sweep.
  std::vector<Tensor> Gradient(const Tensor& target,
                               std::initializer_list<Tensor> sources,
                               const Tensor& output_gradient = {});
  // By a tree of sources, giving a tree like it.
  template <internal::TensorTree Tree>
  auto Gradient(const Tensor& target, const Tree& sources,
                const Tensor& output_gradient = {}) {
    return internal::Unflatten(
        internal::AsDerivative(internal::OwningCopy(sources)),
        Gradient({&target, 1}, internal::Flatten(sources),
                 {&output_gradient, 1}));
  }

  // The sum of the gradients of several targets. `output_gradients` is empty,
  // or has one for each target.
  std::vector<Tensor> Gradient(absl::Span<const Tensor> targets,
                               absl::Span<const Tensor> sources,
                               absl::Span<const Tensor> output_gradients = {});
  // The same sum, differentiated by a single source.
  Tensor Gradient(absl::Span<const Tensor> targets, const Tensor& source,
                  absl::Span<const Tensor> output_gradients = {});
  // So that braces around one target or source are not taken for a Tensor.
  std::vector<Tensor> Gradient(absl::Span<const Tensor> targets,
                               std::initializer_list<Tensor> sources,
                               absl::Span<const Tensor> output_gradients = {}) {
    return Gradient(targets, absl::Span<const Tensor>(sources),
                    output_gradients);
  }
  std::vector<Tensor> Gradient(
      std::initializer_list<Tensor> targets,
      std::initializer_list<Tensor> sources,
      std::initializer_list<Tensor> output_gradients = {}) {
    using List = absl::Span<const Tensor>;
    return Gradient(List(targets), List(sources), List(output_gradients));
  }

 private:
  internal::ExplicitTape& level(const char* who) const;

  std::unique_ptr<internal::ExplicitTape> level_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_TAPE_TAPE_H_

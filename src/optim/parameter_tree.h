// The tree that an optimizer is given: which of its tensors are trained, which
// group each is in, and whether a tree of gradients is like it.

#ifndef TAPEFLOW_SRC_OPTIM_PARAMETER_TREE_H_
#define TAPEFLOW_SRC_OPTIM_PARAMETER_TREE_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "tapeflow/optim/first_order.h"

namespace tapeflow::internal {

using GradientList = absl::InlinedVector<Tensor, 16>;

// What a message calls the place at `path`.
std::string QuotedPath(const std::string& path);

class ParameterTree {
 public:
  static constexpr int kNoGroup = -1;

  struct Parameter {
    std::string path;
    Tensor variable;
    int group = kNoGroup;
  };

  // Errors start with the name of the `optimizer`.
  ParameterTree(const char* optimizer, const ParameterList& parameters,
                absl::Span<const std::string> frozen);

  // Puts in `group` each parameter that is within one of `paths`, if there are
  // any, and passes `where`, if that is given.
  void AddGroup(int group, absl::Span<const std::string> paths,
                const optim::ParameterTest& where);

  // In the order of the tree. There is at least one.
  absl::Span<const Parameter> trained() const { return trained_; }

  // The gradients of the trained parameters. Throws unless the trees match.
  GradientList Match(TensorWalk walk) const;

 private:
  struct Leaf {
    std::string path;
    TensorType type;
    bool is_trained;
  };

  // Throws unless each of the `parts`, which `option` names, is in the tree.
  void CheckParts(const std::string& option,
                  absl::Span<const std::string> parts) const;
  [[noreturn]] void FailToMatch(TensorWalk walk) const;

  const char* optimizer_;
  std::vector<Leaf> leaves_;
  std::vector<Parameter> trained_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPTIM_PARAMETER_TREE_H_

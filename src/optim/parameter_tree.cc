#include "src/optim/parameter_tree.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal {
namespace {

bool IsWithin(std::string_view path, std::string_view part) {
  return part.empty() ||
         (path.starts_with(part) &&
          (path.size() == part.size() || path[part.size()] == '.'));
}

bool IsWithinAny(std::string_view path, absl::Span<const std::string> parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return IsWithin(path, part); });
}

}  // namespace

std::string QuotedPath(const std::string& path) {
  return path.empty() ? "the root" : Text("'", path, "'");
}

ParameterTree::ParameterTree(const char* optimizer,
                             const ParameterList& parameters,
                             absl::Span<const std::string> frozen)
    : optimizer_(optimizer) {
  for (size_t i = 0; i < parameters.leaves.size(); ++i) {
    const std::string& path = parameters.paths[i];
    const Tensor& leaf = parameters.leaves[i];
    const bool is_trained = IsDifferentiable(leaf.dtype()) &&
                            !IsWithinAny(path, frozen) &&
                            !IsWithinAny(path, parameters.frozen);
    leaves_.push_back({path, leaf.type(), is_trained});
  }
  CheckParts("frozen", frozen);
  std::map<const AbstractTensorHandle*, std::string> places;
  for (size_t i = 0; i < leaves_.size(); ++i) {
    if (!leaves_[i].is_trained) continue;
    const std::string& path = leaves_[i].path;
    const Tensor& leaf = parameters.leaves[i];
    if (!leaf.handle().assignable()) {
      Fail(optimizer_, "the parameter at ", QuotedPath(path), " (", leaf.type(),
           ") must be a variable; make the parameters with Variable(tree)");
    }
    trained_.push_back({path, StripTransparent(leaf)});
    const auto [place, is_new] =
        places.try_emplace(&StripTransparent(leaf).handle(), path);
    if (!is_new) {
      Fail(optimizer_, QuotedPath(place->second), " and ", QuotedPath(path),
           " are one variable; to share a parameter, keep it in the tree once "
           "and use it twice");
    }
  }
  if (trained_.empty()) {
    Fail(optimizer_,
         "has nothing to train; it needs a floating variable that is not "
         "frozen");
  }
}

void ParameterTree::AddGroup(int group, absl::Span<const std::string> paths,
                             const optim::ParameterTest& where) {
  if (paths.empty() && !where)
    Fail(optimizer_, "group ", group,
         " needs paths or where, to choose its parameters");
  CheckParts(Text("group ", group), paths);
  bool is_empty = true;
  for (Parameter& each : trained_) {
    if ((!paths.empty() && !IsWithinAny(each.path, paths)) ||
        (where && !where(each.path, each.variable)))
      continue;
    if (each.group != kNoGroup) {
      Fail(optimizer_, "the parameter at ", QuotedPath(each.path),
           " is in groups ", each.group, " and ", group,
           "; it can be in only one");
    }
    each.group = group;
    is_empty = false;
  }
  // Paths alone are known to be in the tree, and may name what is frozen.
  if (is_empty && where)
    Fail(optimizer_, "group ", group, " has no parameter that is trained");
}

void ParameterTree::CheckParts(const std::string& option,
                               absl::Span<const std::string> parts) const {
  for (const std::string& part : parts) {
    if (std::ranges::none_of(leaves_, [&](const Leaf& leaf) {
          return IsWithin(leaf.path, part);
        })) {
      Fail(optimizer_, option, " names '", part, "', but no parameter is there",
           leaves_.empty()
               ? ""
               : Text("; the first is at ", QuotedPath(leaves_[0].path)));
    }
  }
}

GradientList ParameterTree::Match(TensorWalk walk) const {
  GradientList gradients;
  auto leaf = leaves_.begin();
  walk([&](const TreePath* path, const Tensor& gradient) {
    if (leaf == leaves_.end() || ToString(path) != leaf->path)
      FailToMatch(walk);
    if (leaf->is_trained) {
      const auto& [dtype, shape] = leaf->type;
      if (gradient.shape() != shape ||
          (gradient.dtype() != dtype &&
           gradient.dtype() != ComputedDTypeOf(dtype))) {
        Fail(optimizer_, "the parameter at ", QuotedPath(leaf->path), " is ",
             leaf->type, " but its gradient is ", gradient.type());
      }
      gradients.push_back(Snapshot(gradient));
    }
    ++leaf;
  });
  if (leaf != leaves_.end()) FailToMatch(walk);
  return gradients;
}

void ParameterTree::FailToMatch(TensorWalk walk) const {
  constexpr const char* kLead =
      "the gradients must be a tree like the parameters, but ";
  std::vector<std::string> paths;
  walk([&](const TreePath* path, const Tensor&) {
    paths.push_back(ToString(path));
  });
  const auto [leaf, path] =
      std::ranges::mismatch(leaves_, paths, {}, &Leaf::path);
  if (leaf == leaves_.end())
    Fail(optimizer_, kLead, "there is no parameter for the gradient at ",
         QuotedPath(*path));
  if (path == paths.end())
    Fail(optimizer_, kLead, "there is no gradient for the parameter at ",
         QuotedPath(leaf->path));
  Fail(optimizer_, kLead, "the parameter at ", QuotedPath(leaf->path),
       " meets a gradient at ", QuotedPath(*path));
}

}  // namespace tapeflow::internal

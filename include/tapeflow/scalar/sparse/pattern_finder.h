// Which outputs of a scalar tape depend on which inputs.

#ifndef TAPEFLOW_SCALAR_SPARSE_PATTERN_FINDER_H_
#define TAPEFLOW_SCALAR_SPARSE_PATTERN_FINDER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/sparse/pattern.h"
#include "tapeflow/scalar/sparse/structure.h"

namespace tapeflow::internal::scalar {

// A search from each output back to the inputs. A set of inputs for every slot
// would make a long sum quadratic, and searches alone would cross a shared
// chain again and again. So a slot keeps its set if it is shared and small.
class PatternFinder {
 public:
  explicit PatternFinder(const TapeStructure& structure)
      : outputs_(structure.outputs),
        nodes_(structure.end),
        num_inputs_(structure.num_inputs) {
    lists_.reserve(2 * structure.links.size());
    for (const auto [slot, a, b] : structure.links) {
      for (const Slot operand : {a, b}) {
        if (operand == 0) continue;
        if (nodes_[slot].count++ == 0) nodes_[slot].first = lists_.size();
        lists_.push_back(operand);
        nodes_[operand].Use();
      }
    }
  }

  // A row for each output, sorted. Slot 0 is a constant.
  Pattern Find() {
    for (const Slot output : outputs_) nodes_[output].Use();
    for (Slot slot = num_inputs_ + 1; slot < nodes_.size(); ++slot) {
      if (nodes_[slot].uses > 1) Summarise(slot);
    }
    Pattern pattern = {static_cast<int>(num_inputs_)};
    for (const Slot output : outputs_) {
      Search(output, /*small_only=*/false);
      std::sort(found_.begin(), found_.end());
      for (const Slot input : found_)
        pattern.columns.push_back(static_cast<int>(input - 1));
      pattern.EndRow();
    }
    return pattern;
  }

 private:
  static constexpr size_t kSmall = 256;
  enum class Kind : uint8_t { kUnshared, kSummarised, kLarge };

  // Its list holds its operands or, once summarised, its inputs.
  struct Node {
    void Use() { uses = uses == 0 ? 1 : 2; }

    size_t first = 0;
    Slot count = 0;
    uint32_t last_search = 0;
    uint8_t uses = 0;
    Kind kind = Kind::kUnshared;
  };

  void Summarise(Slot slot) {
    Node& node = nodes_[slot];
    if (!Search(slot, /*small_only=*/true)) {
      node.kind = Kind::kLarge;
      return;
    }
    node.kind = Kind::kSummarised;
    node.count = static_cast<Slot>(found_.size());
    if (widest_->count == node.count) {
      node.first = widest_->first;
    } else {
      node.first = lists_.size();
      lists_.insert(lists_.end(), found_.begin(), found_.end());
    }
  }

  // Puts the inputs of `root` in found_, unless it gives up.
  bool Search(Slot root, bool small_only) {
    ++searches_;
    found_.clear();
    stack_.clear();
    widest_ = nodes_.data();
    Reach(root);
    while (!stack_.empty()) {
      const Node& node = nodes_[stack_.back()];
      stack_.pop_back();
      if (node.kind == Kind::kSummarised && node.count > widest_->count)
        widest_ = &node;
      if (small_only && node.kind == Kind::kLarge) return false;
      for (Slot i = 0; i < node.count; ++i) Reach(lists_[node.first + i]);
      if (small_only && found_.size() > kSmall) return false;
    }
    return true;
  }

  void Reach(Slot slot) {
    if (slot == 0 || nodes_[slot].last_search == searches_) return;
    nodes_[slot].last_search = searches_;
    (slot <= num_inputs_ ? found_ : stack_).push_back(slot);
  }

  const std::vector<Slot>& outputs_;
  std::vector<Node> nodes_;  // For each slot.
  std::vector<Slot> lists_;
  Slot num_inputs_;
  uint32_t searches_ = 0;
  std::vector<Slot> stack_;
  std::vector<Slot> found_;
  // The largest set that the search met, which it may have found again.
  const Node* widest_ = nullptr;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SPARSE_PATTERN_FINDER_H_

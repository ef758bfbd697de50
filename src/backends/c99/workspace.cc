#include "src/backends/c99/workspace.h"

#include <algorithm>
#include <array>
#include <functional>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "src/backends/c99/syntax.h"

namespace tapeflow::internal::c99 {

// The smallest gap that fits, or else the end, with any gap that borders on it.
int64_t Workspace::Arena::Take(int64_t count) {
  auto best = gaps.end();
  for (auto gap = gaps.begin(); gap != gaps.end(); ++gap) {
    if (gap->second < count) continue;
    if (best == gaps.end() || gap->second < best->second) best = gap;
    if (best->second == count) break;
  }
  if (best != gaps.end()) {
    const auto [start, length] = *best;
    gaps.erase(best);
    if (length > count) gaps[start + count] = length - count;
    return start;
  }
  if (!gaps.empty() && gaps.rbegin()->first + gaps.rbegin()->second == size) {
    size = gaps.rbegin()->first;
    gaps.erase(size);
  }
  size += count;
  return size - count;
}

void Workspace::Arena::Release(int64_t start, int64_t count) {
  if (const auto next = gaps.extract(start + count)) count += next.mapped();
  const auto after = gaps.lower_bound(start);
  if (after != gaps.begin()) {
    auto& [before, length] = *std::prev(after);
    if (before + length == start) {
      length += count;
      return;
    }
  }
  gaps[start] = count;
}

View Workspace::Allocate(const TensorType& type) {
  const int64_t count = type.shape.num_elements();
  if (count == 0) return View::Filled("0", type);
  Arena& arena = arenas_[static_cast<int>(type.dtype)];
  const int64_t start = arena.Take(count);
  const auto release = [&arena, start, count](const Storage* storage) {
    arena.Release(start, count);
    delete storage;
  };
  return View::Dense(
      {new Storage{.text = absl::StrCat("work->", Tag(type.dtype))}, release},
      type, start);
}

std::string Workspace::Members() const {
  std::string members;
  // The widest come first, which leaves no padding between them.
  auto rows = std::to_array(kDTypes);
  std::ranges::sort(rows, std::greater(), [](const DTypeInfo& row) {
    return std::pair(row.size, row.dtype);
  });
  for (const DTypeInfo& row : rows) {
    const DType dtype = row.dtype;
    if (const int64_t size = arenas_[static_cast<int>(dtype)].size; size > 0) {
      absl::StrAppend(&members, "  ", TypeName(dtype), " ", Tag(dtype), "[",
                      size, "];\n");
    }
  }
  return members.empty() ? "  char unused;\n" : members;
}

int64_t Workspace::bytes() const {
  int64_t total = 0;
  for (int i = 0; i < kNumDTypes; ++i)
    total += arenas_[i].size * SizeOf(static_cast<DType>(i));
  return total;
}

}  // namespace tapeflow::internal::c99

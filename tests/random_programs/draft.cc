#include "tests/random_programs/draft.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "tests/support/callable.h"

namespace tapeflow::testing {
namespace {

// The number of elements of the broadcast, if there is one.
std::optional<int64_t> BroadcastSize(const Shape& a, const Shape& b) {
  int64_t elements = 1;
  for (int64_t i = 1; i <= std::max(std::ssize(a), std::ssize(b)); ++i) {
    const int64_t m = i <= std::ssize(a) ? a[-i] : 1;
    const int64_t n = i <= std::ssize(b) ? b[-i] : 1;
    if (m != n && m != 1 && n != 1) return std::nullopt;
    elements *= std::max(m, n);
  }
  return elements;
}

}  // namespace

Draft::Draft(uint64_t seed, const ProgramOptions& options)
    : dice_(seed),
      has_variables_(options.variables),
      dtype_(dice_.OneIn(3) ? DType::kFloat32 : DType::kFloat64),
      mixes_dtypes_(dice_.OneIn(5)),
      builder_(seed, mixes_dtypes_ ? DType::kFloat32 : dtype_, dice_),
      max_elements_(6 * std::max(options.max_rows, options.max_size) *
                    options.max_size) {
  for (int64_t& size : sizes_) size = dice_.Between(1, options.max_size);
  const int64_t rows =
      dice_.Between((options.max_rows + 1) / 2, options.max_rows);
  const TensorType first = {dtype_, {rows, AnySize()}};
  builder_.AddInput(first, /*shared=*/false, /*coarse=*/dice_.OneIn(2));
  if (has_variables_) builder_.AddVariable(first);
}

Draft::Value Draft::AnyValue() { return AnyValueOfRank(0); }

Draft::Value Draft::AnyValueOfRank(int64_t min_rank) {
  return *Find([&](Value x) { return rank(x) >= min_rank; });
}

Draft::Value Draft::ValueOf(DType of_dtype, const Dims& dims) {
  const TensorType type = {of_dtype, Shape(dims)};
  const std::optional<Value> old =
      Find([&](Value x) { return builder_.type(x) == type; });
  return old.has_value() && !dice_.OneIn(3) ? *old : NewLeaf(type);
}

Draft::Value Draft::PartnerOf(Value x) {
  const Shape own = shape(x);
  const std::optional<Value> old = Find([&](Value y) {
    const std::optional<int64_t> elements = BroadcastSize(own, shape(y));
    return y != x && dtype(y) == dtype(x) && elements && Fits(*elements);
  });
  if (old.has_value() && !dice_.OneIn(4)) return *old;
  Dims dims(own.begin() + dice_.Between(0, rank(x)), own.end());
  for (int64_t& size : dims) {
    if (dice_.OneIn(4)) size = 1;
  }
  return ValueOf(dtype(x), dims);
}

Draft::Value Draft::NewLeaf(const TensorType& type) {
  if (has_variables_ && dice_.OneIn(3)) return builder_.AddVariable(type);
  const bool coarse = dice_.OneIn(2);
  if (dice_.OneIn(6)) return builder_.AddConstant(dice_.Draw(type, coarse));
  return builder_.AddInput(type, /*shared=*/dice_.OneIn(2), coarse);
}

std::optional<Draft::Value> Draft::Find(const Callable<bool(Value)>& suits) {
  std::vector<Value> found;
  for (const Value x : builder_.floating_values()) {
    if (suits(x)) found.push_back(x);
  }
  if (found.empty()) return std::nullopt;
  return dice_.OneIn(2) ? found.back() : dice_.Among(found);
}

}  // namespace tapeflow::testing

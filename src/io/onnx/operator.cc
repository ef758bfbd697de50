#include "src/io/onnx/operator.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "src/core/fork.h"

namespace tapeflow::internal::onnx {
namespace {

std::vector<const Operator*> SortedOperators() {
  std::vector<const Operator*> rows;
  for (const Operators family : {
           ActivationOperators(),    AttentionOperators(),
           BitwiseOperators(),       CastOperators(),
           ControlFlowOperators(),   ConvolutionOperators(),
           CreationOperators(),      DetectionOperators(),
           ElementwiseOperators(),   FlexAttentionOperators(),
           IndexingOperators(),      LinearAttentionOperators(),
           LossOperators(),          MachineLearningOperators(),
           NormalizationOperators(), PoolingOperators(),
           ProductOperators(),       QuantizationOperators(),
           RecurrentOperators(),     ReductionOperators(),
           SamplingOperators(),      SequenceOperators(),
           ShapeOperators(),         SignalOperators(),
           SliceOperators(),         TrainingOperators(),
       }) {
    for (const Operator& row : family) rows.push_back(&row);
  }
  std::sort(rows.begin(), rows.end(), [](const Operator* a, const Operator* b) {
    return std::tie(a->name, a->since) < std::tie(b->name, b->since);
  });
  return rows;
}

// Removes the first word of `words`, and gives it.
std::string_view TakeWord(std::string_view& words) {
  const std::string_view word = words.substr(0, words.find(' '));
  words.remove_prefix(std::min(word.size() + 1, words.size()));
  return word;
}

}  // namespace

absl::Span<const Operator* const> AllOperators() {
  return Singleton([] { return SortedOperators(); });
}

const Operator* FindOperator(std::string_view name, int64_t opset) {
  const auto rows = AllOperators();
  const auto* const later =
      std::partition_point(rows.begin(), rows.end(), [&](const Operator* row) {
        return std::tie(row->name, row->since) <= std::tie(name, opset);
      });
  return later != rows.begin() && later[-1]->name == name ? later[-1] : nullptr;
}

std::string_view ListedInput(const Operator& row, size_t i) {
  std::string_view rest = row.inputs;
  std::string_view previous;
  for (size_t place = 0; !rest.empty(); ++place) {
    const std::string_view word = TakeWord(rest);
    if (word == "...") return previous;
    if (word.ends_with("...")) return word.substr(0, word.size() - 3);
    if (place == i) return word;
    previous = word;
  }
  return {};
}

std::optional<std::string_view> ListedAttribute(const Operator& row,
                                                std::string_view name) {
  for (std::string_view rest = row.attributes; !rest.empty();) {
    const std::string_view word = TakeWord(rest);
    if (word.substr(0, word.find('=')) == name)
      return word.substr(std::min(name.size() + 1, word.size()));
  }
  return std::nullopt;
}

}  // namespace tapeflow::internal::onnx

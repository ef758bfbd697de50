#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::einsum_rows {
namespace {

// A letter for each axis of each input, and last of the output.
using Subscripts = std::vector<std::string>;

// One loop over every combination of the indices.
Array SumOfProducts(const Subscripts& subscripts, const Arrays& x) {
  std::map<char, int64_t> sizes;
  for (size_t i = 0; i < x.size(); ++i) {
    for (size_t axis = 0; axis < x[i].shape.size(); ++axis) {
      int64_t& size = sizes.try_emplace(subscripts[i][axis], 1).first->second;
      if (size == 1) size = x[i].shape[axis];
    }
  }
  Array y = {x[0].dtype, {}, {}};
  for (const char letter : subscripts.back()) y.shape.push_back(sizes[letter]);
  y.values.resize(Count(y.shape));
  int64_t combinations = 1;
  for (const auto& [letter, size] : sizes) combinations *= size;
  for (int64_t combination = 0; combination < combinations; ++combination) {
    std::map<char, int64_t> index;
    int64_t rest = combination;
    for (const auto& [letter, size] : sizes) {
      index[letter] = rest % size;
      rest /= size;
    }
    const auto offset = [&](const Sizes& shape, const std::string& letters) {
      int64_t flat = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis)
        flat = flat * shape[axis] + index[letters[axis]] % shape[axis];
      return flat;
    };
    double product = 1;
    for (size_t i = 0; i < x.size(); ++i)
      product *= x[i].values[offset(x[i].shape, subscripts[i])];
    y.values[offset(y.shape, subscripts.back())] += product;
  }
  return y;
}

OpCase Row(const std::string& name, const Callable<Tensor(Tensors&)>& op,
           const Subscripts& subscripts, std::vector<Shapes> shapes) {
  return {name,
          op,
          [=](const Arrays& x) { return SumOfProducts(subscripts, x); },
          std::move(shapes),
          DTypes::kNumeric,
          {{-2, 2}},
          256};
}

OpCase EinsumRow(const std::string& equation, const Subscripts& subscripts,
                 std::vector<Shapes> shapes) {
  return Row(
      "Einsum " + equation, [=](Tensors& x) { return Einsum(equation, x); },
      subscripts, std::move(shapes));
}

// cᵢ = εᵢⱼₖ aⱼ bₖ, where the letters of `labels` are laid out around i, j and
// k.
OpCase CrossRow(int64_t axis, std::vector<std::string> labels,
                std::vector<Shapes> shapes) {
  labels.insert(labels.begin(), "ijk");
  OpCase row = Row(
      "Cross along " + std::to_string(axis),
      [=](Tensors& x) { return Cross(x[0], x[1], axis); }, labels,
      std::move(shapes));
  row.reference = [sum = row.reference](Arrays x) {
    Array epsilon = {x[0].dtype, {3, 3, 3}, Numbers(27)};
    for (int i = 0; i < 3; ++i) {
      epsilon.values[9 * i + 3 * ((i + 1) % 3) + (i + 2) % 3] = 1;
      epsilon.values[9 * i + 3 * ((i + 2) % 3) + (i + 1) % 3] = -1;
    }
    x.insert(x.begin(), epsilon);
    return sum(x);
  };
  return row;
}

OpCases Rows() {
  const auto dot = [](Tensors& x) { return Dot(x[0], x[1]); };
  const auto outer = [](Tensors& x) { return Outer(x[0], x[1]); };
  return {
      Row("Dot of vectors", dot, {"i", "i", ""}, {{{5}, {5}}, {{0}, {0}}}),
      Row("Dot with a batch", dot, {"i", "ai", "a"}, {{{3}, {2, 3}}}),
      Row("Dot of batches", dot, {"abi", "bi", "ab"}, {{{2, 1, 3}, {4, 3}}}),
      Row("Outer", outer, {"ai", "j", "aij"}, {{{2, 3}, {4}}, {{2, 0}, {4}}}),
      CrossRow(-1, {"abj", "bk", "abi"},
               {{{2, 1, 3}, {4, 3}}, {{2, 0, 3}, {1, 3}}}),
      CrossRow(0, {"ja", "k", "ia"}, {{{3, 2}, {3}}}),
      EinsumRow("ij,jk->ik", {"ij", "jk", "ik"},
                {{{2, 3}, {3, 4}},
                 {{2, 1}, {3, 4}},
                 {{2, 0}, {0, 4}},
                 {{2, 1}, {0, 4}},
                 {{47, 43}, {43, 2}}}),
      EinsumRow("kj, jA", {"kj", "jA", "Ak"}, {{{2, 3}, {3, 4}}}),
      EinsumRow("ii", {"ii", ""}, {{{3, 3}}}),
      EinsumRow("ijii->ji", {"ijii", "ji"}, {{{2, 3, 2, 2}}}),
      EinsumRow("i...j,...jk", {"iabj", "bjk", "abik"},
                {{{2, 3, 1, 2}, {4, 2, 3}}}),
      EinsumRow("...i,...i->i...", {"ai", "i", "ia"}, {{{2, 3}, {3}}}),
      EinsumRow(",ia,j->ji", {"", "ia", "j", "ji"}, {{{}, {2, 3}, {4}}}),
      EinsumRow("bi,ij,bj->b", {"bi", "ij", "bj", "b"},
                {{{2, 3}, {3, 4}, {2, 4}}}),
      EinsumRow("i,i,i", {"i", "i", "i", ""}, {{{3}, {1}, {3}}})};
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::einsum_rows

#include <cmath>
#include <cstdint>
#include <tuple>
#include <utility>

#include "tapeflow/ops/random.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::control_flow_rows {
namespace {

using X = const Arrays&;
using T = const Tensor&;

// h = tanh(h w + x) from h = x[1], with the captured w = x[2]; the outputs are
// h².
OpCase ScanRow(bool reverse) {
  const auto op = [reverse](Tensors& x) {
    const auto step = [&](T h, T input) {
      const Tensor next = Tanh(h * x[2] + input);
      return std::pair(next, next * next);
    };
    const auto [last, squares] = Scan(step, x[1], x[0], {reverse});
    return Tensors{last, squares};
  };
  const auto reference = [reverse](X x) {
    Array h = x[1];
    Array squares = x[0];
    const int64_t length = x[0].shape[0];
    const int64_t width = Count(h.shape);
    for (int64_t step = 0; step < length; ++step) {
      for (int64_t i = 0; i < width; ++i) {
        const int64_t at = (reverse ? length - 1 - step : step) * width + i;
        h.values[i] = std::tanh(h.values[i] * x[2].values[0] + x[0].values[at]);
        squares.values[at] = h.values[i] * h.values[i];
      }
    }
    return Arrays{h, squares};
  };
  return {
      reverse ? "Scan in reverse" : "Scan",
      op,
      reference,
      {{{3, 2}, {2}, {}}, {{1}, {}, {}}, {{0, 2}, {2}, {}}, {{2, 0}, {0}, {}}},
      DTypes::kFloating,
      {{-1, 1}}};
}

// Shrinks x[0] by the captured x[1] until it is below 1.
OpCase WhileRow() {
  const auto op = [](Tensors& x) {
    return While([](T y) { return y > 1; }, [&](T y) { return y * x[1]; }, x[0],
                 {.max_iterations = 6});
  };
  const auto reference = [](X x) {
    Array y = x[0];
    while (y.values[0] > 1) y.values[0] *= x[1].values[0];
    return y;
  };
  return {"While",           op,
          reference,         {{{}, {}}, {{1}, {}}},
          DTypes::kFloating, {{0.5, 9}, {0.3, 0.6}}};
}

Input AsVariable(Input input) {
  input.variable = true;
  return input;
}

// Adds x[1] to the variable x[0] in two of a loop's four steps, and once more.
OpCase EffectsRow() {
  const auto op = [](Tensors& x) {
    const auto add = [&] { Assign(x[0], x[0] + x[1]); };
    const auto step = [&](T count) {
      Cond(count > 1, add, [] {});
      return count + 1;
    };
    While([](T count) { return count < 4; }, step, Scalar(0));
    Cond(Sum(x[1]) > 0, add, [] {});
    return Checkpoint([&](T by) {
      Assign(x[0], x[0] * by);
      return x[0] + 0;
    })(x[1]);
  };
  const auto reference = [](X x) {
    return MapElements(
        x, [](const double* v) { return (v[0] + v[1] + v[1] + v[1]) * v[1]; });
  };
  return {"Bodies that assign",
          op,
          reference,
          {{{3}, {3}}, {{}, {}}},
          DTypes::kFloating,
          {AsVariable({0.5, 1}), {0.5, 1}}};
}

OpCases Rows() {
  return {
      ScanRow(false),
      ScanRow(true),
      WhileRow(),
      EffectsRow(),
      {"Cond",
       [](Tensors& x) {
         return Cond(
             x[0] > 0, [&] { return Sqrt(x[0]) * x[1]; },
             [&] { return Sin(x[1]); });
       },
       [](X x) {
         return MapElements(x, [](const double* v) {
           return v[0] > 0 ? std::sqrt(v[0]) * v[1] : std::sin(v[1]);
         });
       },
       {{{}, {3}}, {{}, {}}, {{1}, {2, 2}}, {{}, {0}}}},
      {"Checkpoint",
       [](Tensors& x) {
         return Checkpoint([&](T a) { return Sin(a * x[1]) * a; })(x[0]);
       },
       [](X x) {
         return MapElements(
             x, [](const double* v) { return std::sin(v[0] * v[1]) * v[0]; });
       },
       {{{3}, {3}}, {{2, 3}, {}}, {{0}, {}}},
       DTypes::kFloating,
       {{-1, 1}}},
      {"CustomJvp",
       [](Tensors& x) {
         return CustomJvp([](T a) {
           return std::pair(Sin(a), [a](T da) { return Cos(a) * da; });
         })(x[0]);
       },
       [](X x) {
         return MapElements(x, [](const double* v) { return std::sin(v[0]); });
       },
       {{{3}}, {{}}, {{0}}}},
      {"A loop that draws",
       [prototype = Generator(0)](Tensors& x) {
         Generator generator = prototype;
         generator.state = x[0];
         Scan(
             [&](T sum, T) {
               return std::pair(
                   sum + RandomUniform({}, {x[1].dtype(), &generator}),
                   std::tuple());
             },
             x[1], 3);
         return x[0] + 0;
       },
       [](X) { return Array{DType::kInt64, {2}, {7, 5}}; },
       {{{2}, {}}},
       DTypes::kFloating,
       {AsVariable(Fixed({7, 2})), {}}},
      {"A generator that is lent, as in a saved function",
       [](Tensors& x) {
         internal::EndDraws(x[0], internal::BeginDraws(x[0]) * 2);
         return x[0] + 0;
       },
       [](X) { return Array{DType::kInt64, {2}, {14, 4}}; },
       {{{2}, {}}},
       DTypes::kFloating,
       {AsVariable(Fixed({7, 2})), {}}},
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::control_flow_rows

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "src/core/op.h"
#include "src/ops/collective/component_number.h"
#include "src/ops/nn/optimizer.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/random.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::state_rows {
namespace {

constexpr double kRate = 0.1;
constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.99;
constexpr double kEpsilon = 1e-3;
constexpr double kDecay = 0.2;
constexpr int64_t kStep = 3;

constexpr double kMomentum = 0.8;

// Prepares and makes an update, in mixed precision if `x` has a master copy.
// The last of `x` is the gradient.
template <class Ops>
Tensors Update(const Ops& ops, std::vector<Attribute> attributes, Tensors x) {
  const bool is_mixed = x[0].dtype() != x[1].dtype();
  const internal::OpDef& prepare = is_mixed ? ops.prepare_mixed : ops.prepare;
  const internal::OpDef& update = is_mixed ? ops.update_mixed : ops.update;
  const auto own = attributes;
  attributes.insert(attributes.end(),
                    {std::string("Test"), std::string("w"), true});
  x.insert(x.end(), {Scalar(kRate), Scalar(kStep)});
  x.back() = internal::Apply(prepare, internal::Borrow(x), attributes);
  internal::Apply({update, internal::Borrow(x), own, {}});
  x.resize(update.num_variables);
  for (Tensor& variable : x) variable = variable + 0;
  if (is_mixed) x[0] = Equal(x[0], Cast(x[1], x[0].dtype()));
  return x;
}

Tensors SgdStep(Tensors& x) { return Update(internal::kSgdOps, {}, x); }

Tensors NesterovStep(Tensors& x) {
  return Update(internal::kMomentumOps, {kMomentum, true}, x);
}

Tensors AdamStep(Tensors& x) {
  return Update(internal::kAdamOps, {kBeta1, kBeta2, kEpsilon, kDecay}, x);
}

// The gradient's first row is made zero.
Tensors LazyAdamStep(Tensors& x) {
  x.back() = Where(CumSum(OnesLike(x.back()), 0) > 1, x.back(), 0);
  // The kernel leaves a stale master copy in a row that it does not visit.
  if (x.size() == 5) Assign(x[1], internal::CurrentMaster(x[0], x[1]));
  return Update(internal::kLazyAdamOps, {kBeta1, kBeta2, kEpsilon, kDecay}, x);
}

Array SgdReference(const Arrays& x) {
  return MapElements(x, [](const double* v) { return v[0] - kRate * v[1]; });
}

Arrays NesterovReference(const Arrays& x) {
  return {
      MapElements(x,
                  [](const double* v) {
                    return v[0] -
                           kRate *
                               (kMomentum * (kMomentum * v[1] + v[2]) + v[2]);
                  }),
      MapElements(x, [](const double* v) { return kMomentum * v[1] + v[2]; })};
}

Arrays AdamReference(const Arrays& x) {
  Arrays y = {x[0], x[1], x[2]};
  for (size_t i = 0; i < x[0].values.size(); ++i) {
    const double g = x[3].values[i];
    const double m = kBeta1 * x[1].values[i] + (1 - kBeta1) * g;
    const double v = kBeta2 * x[2].values[i] + (1 - kBeta2) * g * g;
    y[0].values[i] -=
        kRate * (kDecay * x[0].values[i] +
                 m / (1 - std::pow(kBeta1, kStep)) /
                     (std::sqrt(v / (1 - std::pow(kBeta2, kStep))) + kEpsilon));
    y[1].values[i] = m;
    y[2].values[i] = v;
  }
  return y;
}

Arrays LazyAdamReference(const Arrays& x) {
  Arrays y = AdamReference(x);
  for (size_t i = 0; i < y.size(); ++i)
    std::copy_n(x[i].values.begin(), x[i].shape[1], y[i].values.begin());
  return y;
}

// The same update in mixed precision. The parameter holds whole numbers, and
// its master copy has a part too small for it in every other element, and is
// stale in the rest. The results are whether the parameter is the new master
// copy rounded, then that copy, and then the state.
OpCase MixedRow(const char* name, Tensors (*step)(Tensors&),
                const Callable<OneOrMore<Array>(const Arrays&)>& reference,
                size_t num_states, DType narrow) {
  constexpr double kTooSmall = 0x1p-14;
  const auto fill = [](double even, double odd) {
    return [=](Array x) {
      for (size_t i = 0; i < x.values.size(); ++i)
        x.values[i] =
            static_cast<double>(1 + i % 3) + (i % 2 == 0 ? even : odd);
      return x;
    };
  };
  std::vector<Input> inputs = {
      {.dtype = narrow, .prepare = fill(0, 0), .variable = true},
      {.dtype = DType::kFloat32,
       .prepare = fill(kTooSmall, 0.5),
       .variable = true}};
  inputs.resize(2 + num_states,
                {.low = 0.1, .dtype = DType::kFloat32, .variable = true});
  inputs.push_back({.dtype = num_states == 1 ? DType::kFloat32 : narrow});
  const auto expected = [=](Arrays x) {
    x.erase(x.begin());
    x[0] = fill(kTooSmall, 0)(x[0]);
    x.back().dtype = DType::kFloat32;
    Arrays y = reference(x).all;
    y.insert(y.begin(),
             Array{DType::kBool, x[0].shape, Numbers(x[0].values.size(), 1)});
    return y;
  };
  return {name,
          step,
          expected,
          {Shapes(inputs.size(), Sizes{3, 19}),
           Shapes(inputs.size(), Sizes{3, 1031})},
          DTypes::kFloating,
          inputs};
}

// A row whose inputs are a generator's state and a number of the row's dtype.
OpCase GeneratorRow(const char* name, Tensor (*op)(RandomOptions),
                    const Array& expected) {
  Input state = Fixed({7, 2});
  state.variable = true;
  return {name,
          [op, prototype = Generator(0)](Tensors& x) {
            Generator generator = prototype;
            generator.state = x[0];
            const Tensor result = op({x[1].dtype(), &generator});
            return Tensors{result, x[0] + 0};
          },
          [expected](const Arrays&) {
            return Arrays{expected, {DType::kInt64, {2}, {7, 3}}};
          },
          {{{2}, {}}},
          DTypes::kFloating,
          {state, {}}};
}

// Whether the first two moments are within about five standard errors.
Tensor HasMoments(const Tensor& draws, double first, double second,
                  double error) {
  return Abs(Mean(draws) - first) < error &&
         Abs(Mean(Square(draws)) - second) < error;
}

OpCases Rows() {
  using X = const Arrays&;
  const Input variable = {.variable = true};
  const Array yes = {DType::kBool, {}, {1}};
  return {
      {"Assign",
       [](Tensors& x) {
         const Tensor before = StopGradient(x[0]);
         Assign(x[0], x[1]);
         return Tensors{before, StopGradient(x[0])};
       },
       [](X x) { return x; },
       {{{}, {}}, {{3, 5}, {3, 5}}, {{0}, {0}}},
       DTypes::kAll,
       {variable, {}}},
      {"SgdUpdate",
       SgdStep,
       SgdReference,
       {Shapes(2, Sizes{3, 19}), Shapes(2, Sizes{0}),
        Shapes(2, Sizes{257, 259})},
       DTypes::kFloating,
       {variable, {}}},
      {"MomentumUpdate",
       NesterovStep,
       NesterovReference,
       {Shapes(3, Sizes{3, 19}), Shapes(3, Sizes{0}),
        Shapes(3, Sizes{257, 259})},
       DTypes::kFloating,
       {variable, variable, {}}},
      {"ComponentNumber",
       [](Tensors& x) { return internal::ComponentNumber(x[0]) >= 0; },
       [yes](X) { return Array(yes); },
       {{{3, 5}}, {{0}}}},
      {"AdamUpdate",
       AdamStep,
       AdamReference,
       {Shapes(4, Sizes{3, 19}), Shapes(4, Sizes{0}),
        Shapes(4, Sizes{257, 259})},
       DTypes::kFloating,
       {variable, variable, {.low = 0.1, .variable = true}, {}}},
      {"LazyAdamUpdate",
       LazyAdamStep,
       LazyAdamReference,
       {Shapes(4, Sizes{3, 19}), Shapes(4, Sizes{2, 0}),
        Shapes(4, Sizes{257, 259})},
       DTypes::kFloating,
       {variable, variable, {.low = 0.1, .variable = true}, {}}},
      MixedRow("MixedSgdUpdate", SgdStep, SgdReference, 0, DType::kFloat16),
      MixedRow("MixedMomentumUpdate", NesterovStep, NesterovReference, 1,
               DType::kBFloat16),
      MixedRow("MixedAdamUpdate", AdamStep, AdamReference, 2, DType::kBFloat16),
      MixedRow("MixedLazyAdamUpdate", LazyAdamStep, LazyAdamReference, 2,
               DType::kFloat16),
      {"CountFiniteStep",
       [](Tensors& x) {
         return internal::Apply(internal::kCountFiniteStep, internal::Borrow(x),
                                {std::string("Sgd"), std::string("a\nb")});
       },
       [](X) { return Array{DType::kInt64, {}, {kStep + 1}}; },
       {{{}, {3, 19}, {}}, {{}, {0}, {1}}, {{}, {257, 259}, {2}}},
       DTypes::kFloating,
       {Fixed({kStep}), {}}},
      GeneratorRow("NextKey",
                   [](RandomOptions options) {
                     return internal::NextKey(options.generator);
                   },
                   {DType::kInt64, {2}, {7, 2}}),
      GeneratorRow(
          "RandomUniform",
          [](RandomOptions options) {
            return HasMoments(RandomUniform({10001}, options), 0.5, 1.0 / 3,
                              0.015);
          },
          yes),
      GeneratorRow(
          "RandomNormal",
          [](RandomOptions options) {
            return HasMoments(RandomNormal({10001}, options), 0, 1, 0.07);
          },
          yes),
      GeneratorRow(
          "RandomInteger",
          [](RandomOptions options) {
            const Tensor draws =
                RandomInteger(-1, 2, {10001}, {options.generator});
            return HasMoments(Cast(draws, options.dtype), 0, 2.0 / 3, 0.04);
          },
          yes),
      {.name = "ZerosLike, OnesLike and Filled",
       .op =
           [](Tensors& x) {
             return Tensors{ZerosLike(x[0]), OnesLike(x[0]),
                            internal::Filled(x[0].type(), 1)};
           },
       .reference =
           [](X x) {
             const Array ones = Expanded({x[0].dtype, {}, {1}}, x[0].shape);
             return Arrays{Expanded({x[0].dtype, {}, {0}}, x[0].shape), ones,
                           ones};
           },
       .shapes = {{{}}, {{3, 5}}, {{0}}, {{257, 259}}},
       .dtypes = DTypes::kAll,
       .untraced_ops = {"Full"}},
      {.name = "Arange",
       .op = [](Tensors& x) { return Arange(x[0].size()); },
       .reference =
           [](X x) {
             Array y = WithDType(x[0], DType::kInt64);
             std::iota(y.values.begin(), y.values.end(), 0);
             return y;
           },
       .shapes = {{{19}}, {{0}}, {{70001}}},
       .untraced_ops = {"Iota"}},
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::state_rows

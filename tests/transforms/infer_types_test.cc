// Shape inference without running.

#include <algorithm>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "src/graph/tracer.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/sweep.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::infer_types_test {
namespace {

using Specs = std::vector<TensorSpec>;
using Flat = Callable<Tensor(const Tensors&)>;

constexpr int64_t kAny = kUnknownDim;

TensorSpec Floats(Shape shape) { return {DType::kFloat32, std::move(shape)}; }
TensorSpec AnyFloats() { return TensorSpec::OfUnknownRank(DType::kFloat32); }

std::string Show(const Specs& specs) {
  std::ostringstream out;
  for (const TensorSpec& spec : specs) out << spec;
  return out.str();
}

std::string Infer(const Flat& f, const Specs& inputs) {
  return Show(InferTypes(f, inputs));
}

bool Allows(const TensorSpec& spec, const TensorSpec& truth) {
  return spec.dtype == truth.dtype &&
         (!spec.rank_known ||
          std::equal(spec.shape.begin(), spec.shape.end(), truth.shape.begin(),
                     truth.shape.end(),
                     [](int64_t a, int64_t b) { return a == kAny || a == b; }));
}

Tensor Product(const Tensors& x) { return MatMul(x[0], x[1]); }

TEST_CASE("Known sizes pass through unknown ones", "[infer]") {
  CHECK(Infer(Product, {Floats({2, 3}), Floats({3, 4})}) == "float32[2, 4]");
  CHECK(Infer(Product, {Floats({kAny, kAny}), Floats({37, 4})}) ==
        "float32[?, 4]");
  CHECK(Infer(Product, {Floats({kAny, 7, 3}), Floats({3})}) == "float32[?, 7]");
  CHECK(Infer([](const Tensors& x) { return Mean(x[0], {0}); },
              {Floats({kAny, 3})}) == "float32[3]");
  CHECK(Infer([](const Tensors& x) { return Reshape(x[0], {17, 19}); },
              {Floats({kAny})}) == "float32[17, 19]");

  const Tensor w = Zeros({97, 10});
  const auto loss = [&](const Tensor& x) { return Mean(Tanh(MatMul(x, w))); };
  CHECK(Infer([&](const Tensors& x) { return Grad(loss)(x[0]); },
              {Floats({kAny, kAny})}) == "float32[?, 97]");
  // The two batch sizes can only change together.
  const auto tied = [&](const Tensors& x) {
    return Concat({Grad(loss)(x[0]), x[1]}, 1);
  };
  CHECK(Infer(tied, {Floats({kAny, kAny}), Floats({kAny, 1})}) ==
        "float32[?, 98]");
}

TEST_CASE("A size that C++ computes is never taken as known", "[infer]") {
  CHECK(Infer([](const Tensors& x) { return Zeros({x[0].shape()[0] + 3, 2}); },
              {Floats({kAny})}) == "float32[?, 2]");
  CHECK(Infer([](const Tensors& x) { return Eye(x[0].shape()[0]); },
              {Floats({kAny})}) == "float32[?, ?]");
  CHECK(Infer(
            [](const Tensors& x) {
              return Slice(Zeros(x[0].shape()), 0, 5000, 6000);
            },
            {Floats({kAny})}) == "float32[?]");
  CHECK(Infer(
            [](const Tensors& x) {
              return Slice(Arange(x[0].size()), 0, 5000, 6000);
            },
            {Floats({kAny})}) == "int64[?]");
}

TEST_CASE("An unknown rank gives what all ranks agree on", "[infer]") {
  CHECK(Infer([](const Tensors& x) { return x[0] > 0; }, {AnyFloats()}) ==
        "bool[...]");
  CHECK(Infer([](const Tensors& x) { return Sum(x[0]); }, {AnyFloats()}) ==
        "float32[]");
  CHECK(Infer([](const Tensors& x) { return Transpose(x[0], {2, 0, 1}); },
              {AnyFloats()}) == "float32[?, ?, ?]");
  CHECK(Infer([](const Tensors& x) { return Reshape(x[0], {-1, 4}); },
              {AnyFloats()}) == "float32[?, 4]");
  CHECK(Infer(Product, {AnyFloats(), AnyFloats()}) == "float32[...]");
}

TEST_CASE("Inference runs nothing, and reports misuse", "[infer]") {
  const Tensor count = Variable(Scalar(0.0));
  const auto f = [&](const Tensors& x) {
    Assign(count, count + 1);
    return std::pair(x[0], count);
  };
  CHECK(Show(InferTypes(f, {Floats({kAny})})) == "float32[?]float64[]");
  CHECK_THAT(count, HasValues({0}));
  CHECK_THROWS_MATCHES(Infer(Product, {Floats({kAny, 3}), Floats({4, kAny})}),
                       Error, ErrorSays({"MatMul", "3 and 4"}));
  CHECK_THROWS_MATCHES(Infer(Product, {AnyFloats(), {DType::kFloat64, {2}}}),
                       Error, ErrorSays({"MatMul", "one dtype"}));
  CHECK_THROWS_MATCHES(Infer(Product, {{DType::kFloat32, {2}, false}}), Error,
                       ErrorSays({"input 0", "unknown rank"}));
  CHECK_THROWS_MATCHES(
      InferTypes([](const Tensors& x) { return Tensors(x[0].rank(), x[0]); },
                 {AnyFloats()}),
      Error, ErrorSays({"number of outputs"}));
}

// `known` with each size in turn unknown, and then with all of them.
std::vector<Specs> WithUnknownSizes(const Specs& known) {
  std::vector<Specs> variants;
  Specs all = known;
  for (size_t i = 0; i < known.size(); ++i) {
    const Shape& shape = known[i].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Dims dims(shape.begin(), shape.end());
      dims[axis] = kAny;
      variants.emplace_back(known)[i].shape = Shape(dims);
    }
    all[i].shape = Shape(Dims(shape.size(), kAny));
  }
  variants.push_back(all);
  return variants;
}

// What one trace with unknown sizes gives. `truth` if an op refuses them, since
// trial sizes then settle it.
Specs ByShapeRules(const Sample& sample, const Specs& inputs,
                   const Specs& truth) {
  // This row itself computes with a size.
  if (sample.row.name == "Arange") return truth;
  std::vector<internal::Graph::Value> values;
  for (const TensorSpec& spec : inputs)
    values.push_back({{spec.dtype, spec.shape}, spec.is_variable});
  Specs outputs;
  try {
    internal::TraceGraph(values, [&](absl::Span<const Tensor> arguments) {
      Tensors x(arguments.begin(), arguments.end());
      for (const Tensor& y : sample.row.op(x).all)
        outputs.push_back({y.dtype(), y.shape()});
      return Tensors();
    });
  } catch (const Error&) {
    return truth;
  }
  return outputs;
}

TEST_CASE("No unknown size makes an op's type wrong", "[infer][ops]") {
  std::set<std::pair<std::string, Shapes>> done;  // One dtype is enough.
  Sweep sweep;
  ForEachSample(Size::kSmall, [&](const Sample& sample) {
    if (!done.emplace(sample.row.name, sample.shapes()).second) return;
    if (sweep.Skips()) return;
    const auto op = [&](Tensors x) { return sample.row.op(x).all; };
    Specs known;
    for (const Tensor& x : sample.MakeInputs())
      known.push_back({x.dtype(), x.shape(), true, x.handle().assignable()});
    Specs truth;
    for (const Tensor& y : op(sample.MakeInputs()))
      truth.push_back({y.dtype(), y.shape()});
    CHECK(Show(InferTypes(op, known)) == Show(truth));

    for (const Specs& inputs : WithUnknownSizes(known)) {
      INFO(Show(inputs) << " should allow " << Show(truth));
      if (sample.row.name == "Unstack" && inputs[0].shape[-1] == kAny) {
        CHECK_THROWS_MATCHES(InferTypes(op, inputs), Error,
                             ErrorSays({"number of outputs"}));
        continue;
      }
      for (const Specs& outputs :
           {InferTypes(op, inputs), ByShapeRules(sample, inputs, truth)}) {
        INFO("got " << Show(outputs));
        CHECK(std::equal(outputs.begin(), outputs.end(), truth.begin(),
                         truth.end(), Allows));
      }
    }
  });
}

}  // namespace
}  // namespace tapeflow::testing::infer_types_test

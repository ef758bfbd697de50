// Every row of the op table, on devices, against the host.

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tests/distributed/parallel/two_components.h"
#include "tests/ops/op_case.h"
#include "tests/support/callable.h"
#include "tests/support/sweep.h"

namespace tapeflow::testing::placed_ops_test {
namespace {

bool IsReal(const Tensor& x) { return internal::IsFloating(x.dtype()); }

// The outputs; then, for the floating ones, a gradient and the tangents of all.
Tensors OutputsAndSlopes(const Sample& sample, Tensors x, bool slopes) {
  Tensors reals = x;
  std::erase_if(reals, std::not_fn(IsReal));
  if (!slopes || sample.has_effects() || reals.empty())
    return sample.row.op(x).all;
  const auto f = [&](const Tensors& at) {
    Tensors inputs = x;
    auto next = at.begin();
    for (Tensor& input : inputs) {
      if (IsReal(input)) input = *next++;
    }
    Tensors y = sample.row.op(inputs).all;
    std::erase_if(y, std::not_fn(IsReal));
    return y;
  };
  const auto cosines = [](const Tensors& like) {
    return MapTree([](const Tensor& t) { return Cos(StopGradient(t)); }, like);
  };
  const auto with_gradient = [&](const Tensors& at) {
    auto [y, pullback] = Vjp(f, at);
    for (const Tensor& gradient : pullback(cosines(y))) y.push_back(gradient);
    return y;
  };
  auto [all, tangents] = Jvp(with_gradient, reals, cosines(reals));
  all.insert(all.end(), tangents.begin(), tangents.end());
  return all;
}

Tensors ValuesOf(const Sample& sample) {
  Tensors x;
  for (const Array& array : sample.arrays) x.push_back(ToTensor(array));
  return x;
}

Tensors WithVariables(const Sample& sample, Tensors x) {
  for (size_t i = 0; i < x.size(); ++i) {
    if (sample.input(i).variable) x[i] = Variable(x[i]);
  }
  return x;
}

void CheckAll(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (size_t output = 0; output < actual.size(); ++output) {
    CAPTURE(output);
    const double error =
        actual[output].dtype() == DType::kFloat32 ? 1e-4 : 1e-8;
    CHECK_THAT(actual[output], IsCloseTo(expected[output], error, error));
  }
}

Tensors PartsOf(const TwoComponents& on, const Tensors& x, int i) {
  return MapTree([&](const Tensor& each) { return on.Part(each, i); }, x);
}

Tensors PackEach(const TwoComponents& on, const Tensors& a, const Tensors& b) {
  Tensors packed;
  for (size_t i = 0; i < a.size(); ++i) packed.push_back(on.Of(a[i], b[i]));
  return packed;
}

// The first two of each row, in its first dtype.
void ForSomeSamples(const Callable<void(const Sample&)>& test) {
  std::map<std::string, int> seen;
  Sweep sweep;
  ForEachSample(Size::kSmall, [&](const Sample& sample) {
    if ((sample.dtype == DType::kFloat64 ||
         sample.row.dtypes == DTypes::kBool) &&
        seen[sample.row.name]++ < 2 && !sweep.Skips())
      test(sample);
  });
}

TEST_CASE("Ops and their derivatives are the same on any device", "[ops]") {
  const TwoComponents on;
  ForSomeSamples([&](const Sample& sample) {
    const Tensors a = ValuesOf(sample);
    const Tensors b =
        ValuesOf(Sample(sample.row, sample.dtype, sample.shapes(), 1));
    for (const bool slopes : {false, true}) {
      CAPTURE(slopes);
      const auto run = [&](const Tensors& x) {
        return OutputsAndSlopes(sample, x, slopes);
      };
      const Tensors of_a = run(WithVariables(sample, a));
      const Tensors of_b = run(WithVariables(sample, b));
      CheckAll(run(WithVariables(sample, CopyTo(a, on.second))), of_a);
      for (const bool traced : {false, true}) {
        CAPTURE(traced);
        const Tensors x = WithVariables(sample, PackEach(on, a, b));
        const Tensors y = traced ? Trace(run)(x) : run(x);
        CheckAll(PartsOf(on, y, 0), of_a);
        CheckAll(PartsOf(on, y, 1), of_b);
      }
    }
  });
}

// `x` with each axis of size `from` cut to `to`, in input `only` or in all.
Tensors Shortened(Tensors x, int64_t from, int64_t to, int64_t only) {
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    for (int64_t axis = 0; axis < x[i].rank(); ++axis) {
      if (x[i].shape()[axis] == from && (only < 0 || only == i))
        x[i] = Slice(x[i], axis, 0, to);
    }
  }
  return x;
}

std::vector<Tensors> OtherShapes(const Tensors& x) {
  std::set<int64_t> sizes;
  for (const Tensor& each : x)
    sizes.insert(each.shape().begin(), each.shape().end());
  std::vector<Tensors> others;
  for (const int64_t size : sizes) {
    if (size < 2) continue;
    others.push_back(Shortened(x, size, size - 1, -1));
    others.push_back(Shortened(x, size, 0, -1));
    // One component broadcasts where the other does not.
    others.push_back(Shortened(x, size, 1, std::ssize(x) - 1));
  }
  return others;
}

// Each of these rows needs some size to be known.
bool MayRefuseRagged(std::string_view row) {
  return std::ranges::any_of(
      std::array{"Arange", "Attention", "Bodies that assign", "MergeAxes",
                 "Scan", "Squeeze", "Unstack",
                 "ZerosLike, OnesLike and Filled"},
      [&](const char* name) { return row.starts_with(name); });
}

TEST_CASE("Ops and their derivatives are right on ragged components", "[ops]") {
  const TwoComponents on;
  int checked = 0;
  ForSomeSamples([&](const Sample& sample) {
    const Tensors a = ValuesOf(sample);
    for (const Tensors& b : OtherShapes(a)) {
      for (const bool slopes : {false, true}) {
        const auto run = [&](const Tensors& x) {
          return OutputsAndSlopes(sample, WithVariables(sample, x), slopes);
        };
        Tensors of_b;
        try {
          of_b = run(b);
        } catch (const Error&) {
          break;  // The row does not take these shapes.
        }
        CAPTURE(slopes, b[0].shape(), b.back().shape());
        Tensors y;
        try {
          y = run(PackEach(on, a, b));
        } catch (const Error& error) {
          CAPTURE(error.what());
          CHECK(MayRefuseRagged(sample.row.name));
          break;
        }
        CheckAll(PartsOf(on, y, 0), run(a));
        CheckAll(PartsOf(on, y, 1), of_b);
        ++checked;
      }
    }
  });
  CHECK(checked > Sweep::SampleSize(1000));
}

}  // namespace
}  // namespace tapeflow::testing::placed_ops_test

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "tapeflow/distributions.h"
#include "tapeflow/tapeflow.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::draws_test {
namespace {

namespace tf = tapeflow;
using tf::Error, tf::Tensor, tf::testing::Callable, tf::testing::ErrorSays,
    tf::testing::IsCloseTo, tf::testing::Values, tf::testing::Vec;
using OfTensor = Callable<Tensor(const Tensor&)>;

constexpr int kCount = 1000;

// The mean of `x` is within four standard errors of `expected`.
void ExpectMean(const Numbers& x, double expected) {
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / x.size();
  double squares = 0;
  for (const double each : x) squares += (each - mean) * (each - mean);
  ExpectNear({mean}, {expected}, {1e-12, 4 * std::sqrt(squares) / x.size()});
}

// Kolmogorov and Smirnov's test, at the level 0.001.
void ExpectDistribution(Numbers x, const Callable<double(double)>& cdf) {
  std::ranges::sort(x);
  double distance = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const double gap = std::fabs(cdf(x[i]) * x.size() - (i + 0.5)) + 0.5;
    if (!(gap <= distance)) distance = gap;
    if (std::isnan(gap)) break;
  }
  CHECK(distance < 1.95 * std::sqrt(x.size()));
}

// Draws, and their first and second derivatives by one concentration.
struct Draws {
  Numbers values, slopes, curvatures;
};

Draws OnTensors(const OfTensor& draw, double a) {
  tf::SetSeed(5);
  const Tensor ones = tf::Ones({kCount}, tf::DType::kFloat64);
  const auto with_slopes = [&](const Tensor& at) {
    const auto [y, pullback] = tf::Vjp(draw, at);
    return tf::Stack({y, pullback(ones)});
  };
  const auto [first, second] = tf::Jvp(with_slopes, a * ones, ones);
  const std::vector<Tensor> rows = tf::Unstack(first);
  return {Values(rows[0]), Values(rows[1]), Values(tf::Unstack(second)[1])};
}

using Twice = tf::Dual<tf::Dual<double>>;

Draws OnScalars(const Callable<Twice(const Twice&, std::mt19937&)>& draw,
                double a) {
  std::mt19937 engine(5);
  Draws draws;
  for (int i = 0; i < kCount; ++i) {
    const Twice y = draw(Twice({a, 1}, 1), engine);
    draws.values.push_back(tf::ToDouble(y));
    draws.slopes.push_back(y.tangent().value());
    draws.curvatures.push_back(y.tangent().tangent());
  }
  return draws;
}

TEST_CASE("Gamma draws have the right distribution and mean derivatives",
          "[distributions][random]") {
  for (const double a : {1e-3, 0.3, 1.0, 7.5, 1e5, 1e12}) {
    CAPTURE(a);
    for (const Draws& logs :
         {OnTensors([](const Tensor& x) { return tf::RandomLogGamma(x); }, a),
          OnScalars([](const Twice& x,
                       auto& engine) { return tf::RandomLogGamma(x, engine); },
                    a)}) {
      ExpectDistribution(logs.values, [&](double y) {
        return y < -100 ? std::exp(a * y) / std::tgamma(a + 1)
                        : tf::GammaP(a, std::exp(y));
      });
      ExpectMean(logs.values, tf::Digamma(a));
      ExpectMean(logs.slopes, tf::Polygamma(1, a));
      ExpectMean(logs.curvatures, tf::Polygamma(2, a));
    }
  }
  for (const Draws& draws :
       {OnTensors([](const Tensor& x) { return tf::RandomGamma(x); }, 2.5),
        OnScalars([](const Twice& x,
                     auto& engine) { return tf::RandomGamma(x, engine); },
                  2.5)}) {
    ExpectMean(draws.values, 2.5);
    ExpectMean(draws.slopes, 1);
    ExpectMean(draws.curvatures, 0);
  }
}

TEST_CASE("A gamma draw inverts its distribution function in both far tails",
          "[distributions][random]") {
  for (double a = 1e-17; a < 1e10; a *= 3.1) {
    for (const double tail : {0x1p-53, 0x1p-30, 0x1p-7, 0.375}) {
      for (const double u : {tail, 1 - tail}) {
        CAPTURE(a, u);
        const double y = tf::internal::gamma_variate::LogVariate(a, u);
        CHECK(std::isfinite(y));
        // A tiny concentration magnifies the rounding of u by 1 / a.
        if (y < -700 || (y < -40 && a < 1e-3)) continue;
        const double x = std::exp(y);
        ExpectNear({u < 0.5 ? tf::GammaP(a, x) : tf::GammaQ(a, x)}, {tail},
                   {1e-13 * (10 + std::sqrt(a))});
      }
    }
  }
}

// The first entry of a Dirichlet draw is a beta draw, with the other
// concentrations added up.
TEST_CASE(
    "Beta and Dirichlet draws have the right distribution and derivatives",
    "[distributions][random]") {
  for (const double a : {1e-3, 0.1, 2.5, 1e9}) {
    CAPTURE(a);
    const double b = 3 * a;
    const OfTensor first_entry = [&](const Tensor& x) {
      const Tensor other = tf::ZerosLike(x) + a;
      return tf::Unstack(
          tf::RandomDirichlet(tf::Stack({x, other, 2 * other}, -1)), -1)[0];
    };
    for (const Draws& draws :
         {OnTensors([&](const Tensor& x) { return tf::RandomBeta(x, b); }, a),
          OnTensors(first_entry, a),
          OnScalars([&](const Twice& x,
                        auto& engine) { return tf::RandomBeta(x, b, engine); },
                    a),
          OnScalars(
              [&](const Twice& x, auto& engine) {
                return tf::RandomDirichlet(std::vector<Twice>{x, a, 2 * a},
                                           engine)[0];
              },
              a)}) {
      ExpectMean(draws.values, 0.25);
      // Nearly all such draws are at 0 or 1. A few in a thousand carry all of
      // the slope, which is too few for a mean.
      if (a < 0.01) {
        for (const Numbers& each : {draws.slopes, draws.curvatures})
          CHECK(std::isfinite(std::accumulate(each.begin(), each.end(), 0.0)));
        continue;
      }
      ExpectMean(draws.slopes, b / std::pow(a + b, 2));
      ExpectMean(draws.curvatures, -2 * b / std::pow(a + b, 3));
      ExpectDistribution(draws.values,
                         [&](double x) { return tf::BetaInc(a, b, x); });
    }
  }
  const Tensor tiny = tf::RandomDirichlet(tf::Full({100, 4}, 1e-30F));
  CHECK_THAT(tf::Sum(tiny, {-1}), IsCloseTo(tf::Ones({100})));
}

TEST_CASE("A seeded draw is a smooth function of its concentration",
          "[distributions][random]") {
  const OfTensor on_tensors = [](const Tensor& log_a) {
    tf::SetSeed(3);
    return tf::RandomLogGamma(tf::Exp(log_a));
  };
  const tf::CheckReport report =
      tf::CheckGradients(on_tensors, Vec({-6, -1, 0, 3, 17}), {.order = 3});
  INFO(report);
  CHECK(report.ok());

  const auto on_scalars = [](double a) {
    std::mt19937 engine(3);
    return tf::RandomBeta(Twice({a, 1}, 1), 3, engine);
  };
  const tf::Dual<double> change =
      (on_scalars(0.7 + 1e-5).value() - on_scalars(0.7 - 1e-5).value()) / 2e-5;
  const tf::Dual<double> slope = on_scalars(0.7).tangent();
  ExpectNear({slope.value(), slope.tangent()},
             {change.value(), change.tangent()}, {1e-7});
}

TEST_CASE("Gamma draws of tensors do not depend on tracing or threads",
          "[distributions][random][threads]") {
  const tf::testing::CpuSettingsGuard guard;
  const tf::Generator generator(9);
  const OfTensor f = [&](const Tensor& a) {
    return tf::RandomGamma(a, {.generator = &generator});
  };
  const Tensor a = tf::Full({1000}, 1.5);
  const auto twice = [&](const OfTensor& draw, int threads) {
    tf::SetNumThreads(threads);
    tf::Assign(generator.state, tf::Constant<int64_t>({9, 0}));
    const Tensor first = draw(a);
    return tf::Stack({first, draw(a)});
  };
  const Tensor expected = twice(f, 1);
  CHECK_THAT(twice(f, 2), IsCloseTo(expected, 0));
  CHECK_THAT(twice(tf::Trace(f), 2), IsCloseTo(expected));
  CHECK(Values(expected)[0] != Values(expected)[1000]);

  const OfTensor shared = [&](const Tensor&) { return f(tf::Scalar(1.5)); };
  ExpectDistribution(Values(tf::Vmap(shared)(a)),
                     [](double x) { return tf::GammaP(1.5, x); });
  ExpectMean(Values(tf::Vmap(tf::Grad(f))(a)), 1);
}

TEST_CASE("Traced scalar code draws afresh, and says that it is not compiled",
          "[distributions][random]") {
  for (const bool is_constant : {false, true}) {
    std::mt19937 engine;
    const auto slope = tf::Grad([&](const auto& a) {
      return a * (is_constant ? tf::RandomGamma(2.0, engine)
                              : tf::RandomGamma(a, engine));
    });
    Warnings warnings;
    tf::TraceOptions options = warnings.Options();
    options.recheck = false;
    const auto traced = tf::Trace(slope, options);
    const Numbers compiled = {traced(2.0), traced(2.0), traced(2.0)};
    engine.seed();
    ExpectNear(compiled, {slope(2.0), slope(2.0), slope(2.0)});
    CHECK(warnings.IsOneWith("because it draws a random number"));
  }
}

TEST_CASE("A traced function of tensors does not repeat a draw of scalars",
          "[distributions][random]") {
  std::mt19937 engine;
  const auto traced = tf::Trace(OfTensor(
      [&](const Tensor& x) { return x * tf::RandomGamma(2, engine); }));
  traced(Vec({1}));
  CHECK_REFUSED(traced(Vec({1})), "a value that it captures has changed");
}

TEST_CASE("Bad concentrations are refused", "[distributions][random]") {
  std::mt19937 engine;
  const auto traced =
      tf::Trace(OfTensor([](const Tensor& a) { return tf::RandomBeta(1, a); }));
  for (const double a : {0.0, -1.0, 1e-310, kInf, kNan}) {
    CHECK_ERROR("RandomGamma: needs finite", tf::RandomGamma(a, engine));
    CHECK_REFUSED(tf::RandomGamma(Vec({1, a})), "RandomGamma: needs finite");
    CHECK_REFUSED(traced(Vec({1, a})), "RandomBeta: needs finite");
  }
  CHECK_ERROR("entries is 0", tf::RandomDirichlet(Numbers(), engine));
  CHECK_REFUSED(tf::RandomDirichlet(tf::Scalar(1.0)), "last axis");
  CHECK_REFUSED(tf::RandomGamma(tf::Arange(3)), "RandomGamma", "int64");
  CHECK_REFUSED(tf::RandomBeta(Vec({1, 2}), Vec({1, 2, 3})), "RandomBeta");
}

}  // namespace
}  // namespace scalar_testing::draws_test

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tapeflow/distributions.h"
#include "tapeflow/tapeflow.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::univariate_test {
namespace {

namespace tf = tapeflow;
using tf::Tensor;
using tf::testing::HasValues;
using tf::testing::Values;
using Tensors = std::vector<Tensor>;

// One function of one distribution, of the point and then the parameters. It is
// one type, so that each transform is compiled once.
struct Query {
  template <class T>
  T operator()(const std::vector<T>& x) const {
    const auto ask = [&](const auto& law) -> T {
      if (what == "density") return law.LogDensity(x[0]);
      return what == "cdf" ? law.LogCdf(x[0]) : law.LogSurvival(x[0]);
    };
    if (name == "Normal") return ask(tf::Normal{x[1], x[2]});
    if (name == "StudentT") return ask(tf::StudentT{x[1], x[2], x[3]});
    if (name == "Cauchy") return ask(tf::Cauchy{x[1], x[2]});
    if (name == "Laplace") return ask(tf::Laplace{x[1], x[2]});
    if (name == "Logistic") return ask(tf::Logistic{x[1], x[2]});
    if (name == "LogNormal") return ask(tf::LogNormal{x[1], x[2]});
    if (name == "Exponential") return ask(tf::Exponential{x[1]});
    if (name == "Gamma") return ask(tf::Gamma{x[1], x[2]});
    if (name == "InverseGamma") return ask(tf::InverseGamma{x[1], x[2]});
    if (name == "ChiSquared") return ask(tf::ChiSquared{x[1]});
    if (name == "Weibull") return ask(tf::Weibull{x[1], x[2]});
    if (name == "Beta") return ask(tf::Beta{x[1], x[2]});
    if (name == "Uniform") return ask(tf::Uniform{x[1], x[2]});
    if (name == "Bernoulli") return ask(tf::Bernoulli{x[1]});
    if (name == "BernoulliLogit") return ask(tf::BernoulliLogit{x[1]});
    if (name == "Binomial") return ask(tf::Binomial{x[1], x[2]});
    if (name == "Poisson") return ask(tf::Poisson{x[1]});
    if (name == "NegativeBinomial")
      return ask(tf::NegativeBinomial{x[1], x[2]});
    throw std::invalid_argument(name);
  }

  std::string name;
  std::string what;
};

// "name what inputs... : value slopes...". A slope of "?" is not checked.
struct Row {
  explicit Row(const char* line) : text(line) {
    std::istringstream words(line);
    words >> query.name >> query.what;
    Numbers* list = &inputs;
    for (std::string word; words >> word;) {
      if (word == ":") {
        list = &results;
      } else {
        if (word == "?") unchecked.insert(list->size());
        list->push_back(std::strtod(word.c_str(), nullptr));
      }
    }
  }

  std::string text;
  Query query;
  Numbers inputs;
  Numbers results;
  std::set<size_t> unchecked;
};

constexpr const char* kFixture[] = {
#include "tests/distributions/fixture.inc"
};

// Worked by hand.
constexpr const char* kEdges[] = {
    "Normal cdf inf 0 1 : 0 0 0 0",
    "Normal survival inf 0 1 : -inf ? ? ?",
    "StudentT survival -inf 3 0 1 : 0 0 0 0 0",
    "StudentT density inf 3 0 1 : -inf ? ? ? ?",
    "Cauchy cdf inf 0 1 : 0 0 0 0",
    "Laplace cdf inf 0 1 : 0 0 0 0",
    "Logistic density inf 0 1 : -inf ? ? ?",
    "LogNormal density 0 0 1 : -inf 0 0 0",
    "LogNormal survival 0 0 1 : 0 0 0 0",
    "Exponential density 0 1 : 0 -1 1",
    "Exponential density -1 2 : -inf 0 0",
    "Exponential cdf 0 2 : -inf 0 0",
    "Exponential cdf inf 2 : 0 0 0",
    "Exponential survival 0 2 : 0 -2 0",
    "Gamma density 0 1 1 : 0 -1 -inf 1",
    "Gamma density 0 0.5 1 : inf -inf -inf ?",
    "Gamma density 0 40 1 : -inf ? ? ?",
    "Gamma density inf 2 1 : -inf 0 0 0",
    "Gamma survival 0 1 2 : 0 -2 0 0",
    "Gamma survival 0 3 2 : 0 0 0 0",
    "Gamma survival 0 0.5 2 : 0 -inf 0 0",
    "Gamma survival inf 3 2 : -inf 0 0 0",
    "InverseGamma density 0 2 1 : -inf 0 0 0",
    "InverseGamma cdf 0 2 1 : -inf 0 0 0",
    "ChiSquared survival -1 3 : 0 0 0",
    "Weibull density 0 1 1 : 0 -1 -inf -1",
    "Weibull survival 0 2 3 : 0 0 0 0",
    "Weibull survival 0 0.5 3 : 0 -inf 0 0",
    "Beta density 0 1 1 : 0 0 -inf 1",
    "Beta density 1 20 1 : 2.995732273553991 19 0.05 -inf",
    "Beta density 1.5 2 2 : -inf 0 0 0",
    "Beta cdf 1 3 1 : 0 3 0 0",
    "Beta survival 0 1 3 : 0 -3 0 0",
    "Beta survival 1 2 3 : -inf 0 0 0",
    "Uniform density 1 0 1 : 0 0 1 -1",
    "Uniform density 2 0 1 : -inf 0 0 0",
    "Uniform cdf 2 0 1 : 0 0 0 0",
    "Bernoulli density 0 0 : 0 0 -1",
    "Bernoulli density 1 1 : 0 0 1",
    "Bernoulli density 1 0 : -inf 0 inf",
    "Bernoulli density 0.5 0.5 : -inf 0 0",
    "Bernoulli cdf 1 0.5 : 0 0 0",
    "Bernoulli survival 0.5 1 : 0 0 1",
    "BernoulliLogit density 1 inf : 0 0 0",
    "BernoulliLogit density 0 inf : -inf 0 -1",
    "Binomial density 0 30 0 : 0 0 0 -30",
    "Binomial density 30 30 1 : 0 0 0 30",
    "Binomial density 0 0 1 : 0 0 0 0",
    "Binomial density 2 30 0 : -inf 0 0 inf",
    "Binomial density 31 30 0.5 : -inf 0 0 0",
    "Binomial cdf 0 30 0 : 0 0 0 -30",
    "Binomial cdf 1.5 30 0 : 0 0 0 0",
    "Binomial cdf 30 30 1 : 0 0 0 0",
    "Binomial survival 29 30 1 : 0 0 0 30",
    "Binomial survival 0 0 0.5 : -inf 0 0 0",
    "Poisson density 0 0 : 0 0 -1",
    "Poisson density 3 0 : -inf 0 inf",
    "Poisson density 30 0 : -inf 0 inf",
    "Poisson density 2.5 1 : -inf 0 0",
    "Poisson density -1 1 : -inf 0 0",
    "Poisson cdf 0.5 0 : 0 0 -1",
    "Poisson cdf 2 0 : 0 0 0",
    "Poisson survival -0.5 3 : 0 0 0",
    "NegativeBinomial density 0 3 1 : 0 0 0 3",
    "NegativeBinomial density 2 3 1 : -inf 0 ? -inf",
    "NegativeBinomial cdf 0 3 1 : 0 0 0 3",
};

// The first row of each function, which is at an ordinary point.
std::vector<Row> OrdinaryRows() {
  std::vector<Row> rows;
  std::set<std::string> seen;
  for (const char* line : kFixture) {
    const Row row(line);
    if (seen.insert(row.query.name + row.query.what).second)
      rows.push_back(row);
  }
  return rows;
}

Tensors AsTensors(const Numbers& x, tf::DType dtype = tf::DType::kFloat64) {
  Tensors tensors;
  for (const double each : x) tensors.push_back(tf::Full({}, each, dtype));
  return tensors;
}

template <class Gradient>
Numbers Joined(double value, const Gradient& gradient) {
  Numbers all = {value};
  all.insert(all.end(), gradient.begin(), gradient.end());
  return all;
}

Numbers OnTensors(const Query& f, const Tensors& x) {
  const auto [y, gradient] = tf::ValueAndGrad(f)(x);
  return Joined(Values(y)[0], Values(tf::Stack(gradient)));
}

// All inputs but one are constants, which take a shorter way.
Numbers Forward(const Query& f, const Numbers& x) {
  Numbers all = {f(x)};
  for (size_t i = 0; i < x.size(); ++i) {
    std::vector<tf::Dual<double>> seeded(x.begin(), x.end());
    seeded[i].set_tangent(0, 1);
    all.push_back(f(seeded).tangent());
  }
  return all;
}

// A tail's logarithm keeps its digits near 0, and a density's may cancel there.
// A slope may cancel to a thousandth of the value over that argument.
void ExpectRow(const Row& row, const Numbers& actual, double value_error,
               double slope_error) {
  const double value = row.results[0];
  const double size = std::fmax(std::isinf(value) ? 0 : std::fabs(value),
                                row.query.what == "density" ? 1 : 0);
  for (size_t i = 0; i < actual.size(); ++i) {
    const double expected = row.results[i];
    if (row.unchecked.contains(i) || actual[i] == expected) continue;
    const double least =
        i == 0 ? size
               : 1e-3 * size / std::fmax(1, std::fabs(row.inputs[i - 1]));
    const double share_of_allowed = std::fabs(actual[i] - expected) /
                                    std::fmax(std::fabs(expected), least) /
                                    (i == 0 ? value_error : slope_error);
    INFO("result " << i << " is " << actual[i]);
    CHECK(share_of_allowed <= 1);
  }
}

void ExpectInEveryMode(const Row& row) {
  INFO(row.text);
  const auto expect = [&](const char* mode, const Numbers& actual) {
    INFO(mode);
    ExpectRow(row, actual, 1e-12, 1e-10);
  };
  const auto [y, gradient] = tf::ValueAndGrad(row.query)(row.inputs);
  expect("reverse", Joined(y, gradient));
  expect("forward", Forward(row.query, row.inputs));
  expect("traced", Flat(tf::Trace(tf::ValueAndGrad(row.query))(row.inputs)));
  expect("tensors", OnTensors(row.query, AsTensors(row.inputs)));
}

TEST_CASE("Distributions agree with mpmath", "[distributions]") {
  for (const char* line : kFixture) ExpectInEveryMode(Row(line));
}

TEST_CASE("Distributions are right at the edges of their supports",
          "[distributions]") {
  for (const char* line : kEdges) ExpectInEveryMode(Row(line));
}

TEST_CASE("Distributions in float32 keep their digits for large counts",
          "[distributions]") {
  int count = 0;
  for (const char* line : kFixture) {
    const Row row(line);
    bool is_exact = true;
    for (const double x : row.inputs)
      is_exact = is_exact && std::fabs(x) < 1e7 && static_cast<float>(x) == x;
    const double size = std::fabs(row.results[0]);
    if (!is_exact || size < 1e-30) continue;
    INFO(row.text);
    ExpectRow(row,
              OnTensors(row.query, AsTensors(row.inputs, tf::DType::kFloat32)),
              2e-5, 1e-3);
    ++count;
  }
  CHECK(count > 100);
}

TEST_CASE("A NaN or a bad parameter makes a distribution NaN",
          "[distributions]") {
  for (const Row& row : OrdinaryRows()) {
    INFO(row.text);
    const auto expect_nan = [&](size_t i, double value) {
      CAPTURE(i, value);
      Numbers x = row.inputs;
      x[i] = value;
      CHECK(std::isnan(row.query(x)));
      CHECK_THAT(row.query(AsTensors(x)), HasValues({kNan}));
      if (i == 0) return;
      x[0] = -1;
      CHECK(std::isnan(row.query(x)));
    };
    for (size_t i = 0; i < row.inputs.size(); ++i) expect_nan(i, kNan);
    if (row.query.name == "BernoulliLogit") continue;
    for (size_t i = 1; i < row.inputs.size(); ++i) expect_nan(i, kInf);
    expect_nan(row.inputs.size() - 1, -2);
  }
  CHECK(std::isnan(tf::Binomial{2.5, 0.5}.LogDensity(1)));
  CHECK(std::isnan(tf::Bernoulli{1.5}.LogDensity(1)));
  CHECK(std::isnan(tf::Normal{0, 0}.LogCdf(1)));
  CHECK(std::isnan(tf::Grad(Query{"Normal", "cdf"})(Numbers{1, 0, -1})[1]));
}

TEST_CASE("Distributions have higher derivatives and compile with no branch",
          "[distributions]") {
  for (const Row& row : OrdinaryRows()) {
    INFO(row.text);
    // A count stays where it is.
    const auto f = [&](Tensors x) {
      for (size_t i = 0; i < x.size(); ++i) {
        if (row.results[i + 1] == 0) x[i] = tf::Scalar(row.inputs[i]);
      }
      return row.query(x);
    };
    const Tensors x = AsTensors(row.inputs);
    const tf::CheckReport report = tf::CheckGradients(f, x, {.order = 2});
    INFO(report);
    CHECK(report.ok());

    tf::CheckNumerics(true);
    CHECK_NOTHROW(tf::Grad(row.query)(x));
    tf::CheckNumerics(false);

    Numbers outside = row.inputs;
    outside[0] = -3;
    ExpectCompiled(tf::Grad(row.query), std::vector{row.inputs, outside});
    const Numbers ones(x.size(), 1);
    const auto curvature = [&](const auto& at) {
      return tf::Hvp(row.query, at, ones);
    };
    ExpectNear(curvature(row.inputs),
               Values(tf::Stack(tf::Hvp(row.query, x, AsTensors(ones)))),
               {1e-10, 1e-12});
  }
}

TEST_CASE("A shape that is constant in one transform is active in the other",
          "[distributions]") {
  using Twice = tf::Dual<tf::Dual<double>>;
  for (const double a : {2.5, 40.0}) {
    const Twice y = Query{"Beta", "density"}(
        std::vector<Twice>{Twice(0.25, 1), Twice({a, 1}, 0), 3});
    ExpectNear({y.value().tangent(), y.tangent().tangent()},
               {std::log(0.25) + tf::Digamma(a + 3) - tf::Digamma(a), 4});
  }
}

TEST_CASE("Distributions broadcast any mix of numbers and tensors",
          "[distributions]") {
  using tf::Error, tf::testing::ErrorSays, tf::testing::Vec;
  const Tensor counts = tf::Constant<int64_t>({0, 3, 40}, {3, 1});
  const auto f = [&](const Tensor& rates) {
    return tf::Poisson{rates}.LogDensity(counts);
  };
  Numbers expected;
  for (const int k : {0, 3, 40}) {
    for (const double rate : {2, 30})
      expected.push_back(tf::Poisson{rate}.LogDensity(k));
  }
  CHECK_THAT(f(Vec({2, 30})), HasValues(expected));
  CHECK_THAT(tf::Trace(f)(Vec({2, 30})), HasValues(expected));
  CHECK_THAT(tf::Transpose(tf::Vmap(f)(Vec({2, 30}))), HasValues(expected));

  const Tensor narrow = tf::Constant<float>({2, 30});
  CHECK(f(narrow).type() == tf::TensorType{tf::DType::kFloat32, {3, 2}});
  CHECK(tf::Poisson{2}.LogCdf(counts).dtype() == tf::DType::kFloat64);
  CHECK_THAT(tf::Bernoulli{0.25}.LogDensity(narrow > 5),
             HasValues({std::log(0.75), std::log(0.25)}));
  CHECK_REFUSED((tf::Normal{narrow, 1}.LogDensity(Vec({1}))), "Normal",
                "float32", "float64");

  const tf::Gamma prior{.shape = 2, .rate = tf::Dual<double>(4, 1)};
  ExpectNear({prior.LogDensity(0.25F).tangent(), tf::StudentT{1}.LogCdf(1)},
             {0.25, std::log(0.75)});
}

TEST_CASE("Rounded probabilities count as adding up to 1", "[narrow]") {
  for (const auto dtype : {tf::DType::kFloat16, tf::DType::kBFloat16}) {
    const auto rounded = [&](double x) {
      return tf::Full({}, x, dtype).item<float>();
    };
    const Tensor thirds = tf::Full({3}, 1.0 / 3, dtype);
    CHECK(tf::Categorical{thirds}.LogDensity(1).item<float>() ==
          rounded(-std::log(3)));
    CHECK(
        tf::Dirichlet{tf::Ones({3}, dtype)}.LogDensity(thirds).item<float>() ==
        rounded(std::log(2)));
    CHECK(
        std::isnan(tf::Categorical{thirds * 1.02}.LogDensity(1).item<float>()));
  }
}

TEST_CASE("Log densities of narrow tensors round once", "[narrow]") {
  constexpr auto kNarrow = tf::DType::kBFloat16;
  const Tensor x = Cast(tf::Constant<float>({0.3F, 1.7F, 40}), kNarrow);
  const Tensor wide = Cast(x, tf::DType::kFloat32);
  const auto check = [&](const Tensor& result, const Tensor& in_float32) {
    CHECK(result.dtype() == kNarrow);
    CHECK(result.ToVector<float>() ==
          Cast(in_float32, kNarrow).ToVector<float>());
  };
  check(tf::Normal{0.123, x}.LogDensity(x),
        tf::Normal{0.123, wide}.LogDensity(wide));
  check(tf::Normal{0.5, 3}.LogCdf(x), tf::Normal{0.5, 3}.LogCdf(wide));
}

}  // namespace
}  // namespace scalar_testing::univariate_test

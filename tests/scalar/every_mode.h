// Checks a small scalar function in every mode. The scalar tests are outside
// namespace tapeflow, so that names are looked up as in a user's code.

#ifndef TAPEFLOW_TESTS_SCALAR_EVERY_MODE_H_
#define TAPEFLOW_TESTS_SCALAR_EVERY_MODE_H_

#include <limits>
#include <string>
#include <tuple>
#include <vector>

#include "tapeflow/scalar.h"

// The function of a, b and c that an expression states.
#define SCALAR_FUNCTION(...)                                                \
  ::scalar_testing::Function(                                               \
      #__VA_ARGS__,                                                         \
      []<class T>([[maybe_unused]] const T& a, [[maybe_unused]] const T& b, \
                  [[maybe_unused]] const T& c) -> T { return __VA_ARGS__; })

namespace scalar_testing {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Numbers = std::vector<double>;
using Wide = tapeflow::Dual<double, 4>;

// One type for all functions, so that the transforms are compiled once.
class Function {
 public:
  template <class F>
  Function(const char* text, F f)
      : text_(text), forms_{f, f, f, f, f, f, f, f} {}

  const char* text() const { return text_; }

  // Arguments that `x` leaves out are zero.
  template <class T>
  T operator()(const std::vector<T>& x) const {
    return static_cast<const Form<T>&>(forms_).call(
        x[0], x.size() > 1 ? x[1] : T(), x.size() > 2 ? x[2] : T());
  }

 private:
  template <class T>
  struct Form {
    template <class F>
    Form(F f) : call(f) {}  // NOLINT(google-explicit-constructor)
    T (*call)(const T&, const T&, const T&);
  };
  using Real = tapeflow::Real;
  using Dual = tapeflow::Dual<double>;
  struct Forms : Form<double>,
                 Form<Real>,
                 Form<Dual>,
                 Form<Wide>,
                 Form<tapeflow::Reverse<Real>>,
                 Form<tapeflow::Reverse<Dual>>,
                 Form<tapeflow::Dual<Real>>,
                 Form<tapeflow::Dual<Dual>> {};

  const char* text_;
  Forms forms_;
};

struct Tolerance {
  double relative = 1e-12;
  double absolute = 0;
};

// NaN and infinity must match.
void ExpectNear(const Numbers& actual, const Numbers& expected,
                Tolerance tolerance = {});
// In reverse mode, in forward mode and in lanes. The values must be double's.
void ExpectGradient(const Function& f, const Numbers& x,
                    const Numbers& expected, Tolerance tolerance = {});
// By rows, in all four nestings of the two modes.
void ExpectHessian(const Function& f, const Numbers& x, const Numbers& expected,
                   Tolerance tolerance = {});
// Both of those, against finite differences of the function on double.
void ExpectDifferences(const Function& f, const Numbers& x);

// The message of the tapeflow::Error that `f` throws.
template <class F>
std::string ErrorOf(F f) {
  try {
    f();
  } catch (const tapeflow::Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace scalar_testing

#define CHECK_ERROR(part, ...)                                        \
  CHECK_THAT(::scalar_testing::ErrorOf([&] { (void)(__VA_ARGS__); }), \
             ::Catch::Matchers::ContainsSubstring(part))

#endif  // TAPEFLOW_TESTS_SCALAR_EVERY_MODE_H_

#include "src/backends/c99/helpers.h"

#include "src/ops/math/elementwise_def.h"

namespace tapeflow::internal::c99 {
namespace {

using enum Helper::Kinds;

constexpr Helper kHelpers[] = {
    // Arithmetic and comparisons.
    {"Neg", kFloating, "-a"},
    {"Neg", kInteger, "($T)(0 - ($U)a)"},
    {"Add", kFloating, "a + b"},
    {"Add", kInteger, "($T)(($U)a + ($U)b)"},
    {"Sub", kFloating, "a - b"},
    {"Sub", kInteger, "($T)(($U)a - ($U)b)"},
    {"Mul", kFloating, "a * b"},
    {"Mul", kInteger, "($T)(($U)a * ($U)b)"},
    {"ChainMul", kFloating, "a == 0 || b == 0 ? 0 : a * b"},
    {"Div", kFloating, "a / b"},
    {"Square", kBoth, "@Mul(a, a)"},
    {"Sign", kBoth, "a > 0 ? 1 : @Less(a, 0) ? ($T)-1 : a"},
    {"Abs", kFloating, "fabs$f(a)"},
    {"Abs", kInteger, "@Less(a, 0) ? @Neg(a) : a"},
    {"Relu", kBoth, "@Maximum(a, 0)"},
    {"Maximum", kFloating, "a > b || isnan(a) ? a : b"},
    {"Maximum", kInteger, "a > b ? a : b"},
    {"Minimum", kFloating, "a < b || isnan(a) ? a : b"},
    {"Minimum", kInteger, "a < b ? a : b"},
    {"Clamp", kBoth, "@Minimum(@Maximum(a, b), c)"},
    {"Equal", kBoth, "a == b"},
    {"NotEqual", kBoth, "a != b"},
    {"Less", kBoth, "a < b"},
    {"LessEqual", kBoth, "a <= b"},
    {"LogicalAnd", kInteger, "a && b"},
    {"LogicalOr", kInteger, "a || b"},
    {"LogicalXor", kInteger, "a != b"},
    {"LogicalNot", kInteger, "!a"},
    {"IsNan", kFloating, "isnan(a) != 0"},
    {"IsInf", kFloating, "isinf(a) != 0"},
    {"IsFinite", kFloating, "isfinite(a) != 0"},
    {"SignBit", kFloating, "signbit(a) != 0"},
    {"Where", kBoth, "mask ? a : b", "uint8_t mask, $T a, $T b"},
    {"Fmax", kFloating, "a < b || isnan(a) ? b : a"},
    {"Fmin", kFloating, "b < a || isnan(a) ? b : a"},
    {"Fdim", kFloating, "a <= b ? 0 : a - b"},
    {"Round", kFloating, "nearbyint$f(a)"},
    {"RoundHalfAway", kFloating, "round$f(a)"},
    {"Ldexp", kFloating,
     "isnan(b) ? b : ldexp$f(a, (int)@Clamp(b, -4096, 4096))"},
    {"WasRoundedUp", kBoth, "rest != 0 && @Less(rest, 0) != @Less(divisor, 0)",
     "$T rest, $T divisor", "int"},
    {"Mod", kFloating, R"(
  const $T rest = fmod$f(a, b);
  return @WasRoundedUp(rest, b) ? rest + b : copysign$f(rest, b);)"},
    {"FloorDiv", kFloating, R"(
  const $T rest = fmod$f(a, b);
  const $T whole = nearbyint$f((a - rest) / b);
  if (b == 0) return a / b;
  return copysign$f(@WasRoundedUp(rest, b) ? whole - 1 : whole, a / b);)"},
    {"MayTrap", kInteger, "b == 0 || (@Less(b, 0) && b == ($T)-1)", "$T b",
     "int"},
    {"Mod", kInteger, R"(
  if (@MayTrap(b)) return 0;
  return ($T)(a % b + (@WasRoundedUp(($T)(a % b), b) ? b : 0));)"},
    {"FloorDiv", kInteger, R"(
  if (@MayTrap(b)) return @Mul(a, b);
  return ($T)(a / b - @WasRoundedUp(($T)(a % b), b));)"},
    // A cast from a floating type saturates, and takes NaN to 0.
    {"ToInteger", kFloating,
     "a >= ($T)high ? high : a > ($T)low ? (int64_t)a : a < 0 ? low : 0",
     "$T a, int64_t low, int64_t high", "int64_t"},
    // A narrow number is its bits, of which `digits` are the fraction.
    {"Widen", kFloating, R"(
  const int bias = (1 << (14 - digits)) - 1;
  const int exponent = (a & 0x7FFF) >> digits;
  const int fraction = a & ((1 << digits) - 1);
  const $T size =
      exponent > 2 * bias ? (fraction != 0 ? NAN : INFINITY)
      : exponent == 0 ? ldexp$f(($T)fraction, 1 - bias - digits)
      : ldexp$f(($T)(fraction + (1 << digits)), exponent - bias - digits);
  return a >> 15 ? -size : size;)",
     "uint16_t a, int digits"},
    {"Narrow", kFloating, R"(
  const int bias = (1 << (14 - digits)) - 1;
  const int sign = signbit(a) ? 0x8000 : 0;
  const int infinity = sign | (2 * bias + 1) << digits;
  int exponent;
  if (isnan(a)) return (uint16_t)(infinity | 1 << (digits - 1));
  if (fabs(a) >= ldexp(1, bias + 1)) return (uint16_t)infinity;
  frexp(fmax(fabs(a), ldexp(1, 1 - bias)), &exponent);
  a = nearbyint(ldexp(fabs(a), digits + 1 - exponent));
  return (uint16_t)(sign | (((exponent + bias - 2) << digits) + (int)a));)",
     "double a, int digits", "uint16_t"},
    // See RoundedToOdd in core/narrow_float.h.
    {"ToOdd", kInteger,
     "a >> 53 == 0 || a >> 53 == -1 ? a : (a | ((a & 2047) + 2047)) & ~2047",
     "$T a"},

    // Activations and special functions.
    {"Rsqrt", kFloating, "1 / sqrt$f(a)"},
    {"Sigmoid", kFloating, R"(
  const $T small = exp$f(-fabs$f(a));
  return (a < 0 ? small : 1) / (1 + small);)"},
    {"Softplus", kFloating, "@Relu(a) + log1p$f(exp$f(-fabs$f(a)))"},
    {"LogAddExp", kFloating,
     "@Maximum(a, b) + log1p$f(exp$f(a == b ? 0 : -fabs$f(a - b)))"},
    {"LeakyRelu", kFloating, "a < 0 ? @ChainMul(a, b) : a"},
    {"Silu", kFloating, "@ChainMul(a, @Sigmoid(a))"},
    {"Gelu", kFloating, "@ChainMul(a, @NormalCdf(a))"},
    {"GeluTanh", kFloating, R"(
  const $T u = 1.5957691216057308$f * a * (1 + 0.044715$f * a * a);
  return @ChainMul(a, @Sigmoid(u));)"},
    // The tail would magnify the rounding of a / √2, so that is made up for.
    {"NormalCdf", kFloating, R"(
  const $T high = ($T)0.70710678118654757;
  const $T low = ($T)(0.70710678118654757 - (double)high - 4.8336466567e-17);
  const $T x = -a * high;
  const $T lost = x > 1 && x < 30 ? fma$f(-a, high, -x) - a * low : 0;
  return erfc$f(x) / 2 * (1 - 2 * @ChainMul(x, lost));)"},
    // Far in the lower tail, φ / Φ is Laplace's continued fraction.
    {"LogNormalCdf", kFloating, R"(
  $T fraction = -a;
  if (a > 0) return log1p$f(-@NormalCdf(-a));
  if (a > -8) return log$f(@NormalCdf(a));
  for (int k = 18; k > 0; --k) fraction = ($T)k / fraction - a;
  return -0.5$f * a * a - log$f(fraction) - 0.91893853320467274$f;)"},
    // Newton's method: on erf near the middle, and on ln Φ in the tails.
    {"InverseNormalCdf", kFloating, R"(
  const double p = (double)a, tail = p < 0.5 ? p : 1 - p;
  double x = tail > 0.25 ? 0 : -sqrt(-2 * log(tail));
  for (int i = 0; i < 8 && tail != 0; ++i) {
    const double log_density = -0.5 * x * x - 0.91893853320467274;
    const double log_area = #LogNormalCdf(x);
    x -= tail > 0.25
             ? (erf(x / sqrt(2.0)) / 2 + (0.5 - tail)) / exp(log_density)
             : (log_area - log(tail)) * exp(log_area - log_density);
  }
  return ($T)copysign(x, p - 0.5);)"},
    // The next four follow base/special_values.h.
    {"Pole", kFloating, R"(
  long double product = 1 / x;
  for (int k = 1; k <= n; ++k) product *= k / x;
  return product;)",
     "int n, long double x", "long double"},
    {"PolygammaOfPositive", kFloating, R"(
  static const long double bernoulli[] = {
      1.0L / 6, -1.0L / 30, 1.0L / 42, -1.0L / 30, 5.0L / 66, -691.0L / 2730,
      7.0L / 6, -3617.0L / 510, 43867.0L / 798, -174611.0L / 330};
  long double poles = 0, series = 0.5L, factor;
  for (; x < 12 + 2 * n; x += 1) poles += #Pole(n, x);
  factor = (n + 1) / (2 * x);
  for (int k = 2; k <= 20; k += 2) {
    series += bernoulli[k / 2 - 1] * factor;
    factor *= (n + k) / ((k + 1) * x) * (n + k + 1) / ((k + 2) * x);
  }
  if (n == 0) return logl(x) - series / x - poles;
  if (isinf(x)) return 0;
  return (n % 2 ? 1 : -1) * (poles + #Pole(n, x) * (x / n + series));)",
     "int n, long double x", "long double"},
    {"Polygamma", kFloating, R"(
  const long double x = a;
  if (!(b >= 0 && b < 65536)) return NAN;
  const int n = (int)b, sign = n % 2 ? -1 : 1;
  if (!(a <= 0)) return ($T)#PolygammaOfPositive(n, x);
  if (a == 0 && sign > 0) return -1 / a;
  if (a == floor$f(a)) return sign > 0 || isinf(a) ? NAN : INFINITY;
  return ($T)(#PolygammaOfPositive(n, x - floorl(x)) -
              sign * #PolygammaOfPositive(n, ceill(x) - x) +
              sign * #PolygammaOfPositive(n, 1 - x));)"},
    {"Sinc", kFloating, R"(
  const long double pi = 3.14159265358979323846L, t = pi * a;
  const long double offset = remainderl(a, 1);
  const int sign = fabsl(remainderl(a, 2)) > 0.5L ? -1 : 1;
  const long double sine = sign * sinl(pi * offset);
  const long double cosine = sign * sinl(pi * (0.5L - fabsl(offset)));
  const long double wave[] = {sine, cosine, -sine, -cosine};
  long double f = 0;
  if (!(b >= 0 && b < 65536)) return NAN;
  if (isinf(a)) return 0;
  const int n = (int)b;
  if (fabsl(t) > n) {
    for (int k = 0; k <= n; ++k) f = (wave[k % 4] - k * f) / t;
  } else {
    for (int k = 2 * n + 24; k > n; --k) f = (wave[k % 4] - t * f) / k;
  }
  return ($T)(f * powl(pi, n));)"},

    // The parts of reductions and of sorting. The first is Kahan's summation:
    // sum[1] is what rounding has added to sum[0].
    {"Accumulate", kFloating, R"(
  const $T corrected = term - sum[1], total = sum[0] + corrected;
  const $T excess = (total - sum[0]) - corrected;
  sum[1] = isfinite(excess) ? excess : 0;
  sum[0] = total;)",
     "$T* sum, $T term", "void"},
    {"Accumulate", kInteger, R"(
  sum[0] = @Add(sum[0], term);)",
     "$T* sum, $T term", "void"},
    // The first NaN beats everything.
    {"BeatsMax", kFloating, "!isnan(best) && !(a <= best)", "$T a, $T best",
     "int"},
    {"BeatsMax", kInteger, "a > best", "$T a, $T best", "int"},
    {"BeatsMin", kFloating, "!isnan(best) && !(a >= best)", "$T a, $T best",
     "int"},
    {"BeatsMin", kInteger, "a < best", "$T a, $T best", "int"},
    // a - peak, except that +∞ is level with itself and -∞ is always far below.
    {"Below", kFloating, "a == peak ? (a == -INFINITY ? a : 0) : a - peak",
     "$T a, $T peak"},
    // -1, 0 or 1, for a direction and a place for NaN that are each -1 or 1.
    {"Order", kFloating, R"(
  if (isnan(a) || isnan(b)) return nan_place * (!isnan(b) - !isnan(a));
  return direction * ((a > b) - (a < b));)",
     "$T a, $T b, int direction, int nan_place", "int"},
    {"Order", kInteger, R"(
  (void)nan_place;
  return direction * ((a > b) - (a < b));)",
     "$T a, $T b, int direction, int nan_place", "int"},

    // The rest work in place on dense row-major matrices: a is n x n, and b is
    // n x m. The first gives whether all are finite, and otherwise fills
    // `result` with NaN.
    {"CheckFinite", kFloating, R"(
  for (long i = 0; i < n * n; ++i) {
    if (isfinite(a[i])) continue;
    for (long j = 0; j < count; ++j) result[j] = NAN;
    return 0;
  }
  return 1;)",
     "long n, const $T* a, long count, $T* result", "int"},
    // Solves a triangular system, and gives whether it was singular.
    {"Substitute", kFloating, R"(
  int singular = 0;
  for (long step = 0; step < n; ++step) {
    const long i = lower ? step : n - 1 - step;
    const $T pivot = unit ? 1 : a[i * n + i];
    singular |= pivot == 0;
    for (long j = 0; j < m; ++j) {
      $T rest = b[i * m + j];
      for (long k = lower ? 0 : i + 1; k < (lower ? i : n); ++k) {
        rest -= a[i * n + k] * b[k * m + j];
      }
      b[i * m + j] = rest / pivot;
    }
  }
  return singular;)",
     "long n, long m, const $T* a, $T* b, int lower, int unit", "int"},
    {"SwapRows", kFloating, R"(
  for (long j = 0; j < m; ++j) {
    const $T held = b[i * m + j];
    b[i * m + j] = b[k * m + j];
    b[k * m + j] = held;
  })",
     "long m, $T* b, long i, long k", "void"},
    // Makes a upper triangular by row operations with partial pivoting, does
    // the same to b, and gives the sign of the permutation. The multipliers
    // stay below the diagonal. `swaps`, unless null, gets each step's row.
    {"Eliminate", kFloating, R"(
  int sign = 1;
  for (long k = 0; k < n; ++k) {
    long best = k;
    for (long i = k + 1; i < n; ++i) {
      if (fabs$f(a[i * n + k]) > fabs$f(a[best * n + k])) best = i;
    }
    if (best != k) sign = -sign;
    if (swaps) swaps[k] = ($T)best;
    @SwapRows(n, a, best, k);
    @SwapRows(m, b, best, k);
    for (long i = k + 1; i < n && a[k * n + k] != 0; ++i) {
      const $T factor = a[i * n + k] /= a[k * n + k];
      for (long j = k + 1; j < n; ++j) a[i * n + j] -= factor * a[k * n + j];
      for (long j = 0; j < m; ++j) b[i * m + j] -= factor * b[k * m + j];
    }
  }
  return sign;)",
     "long n, long m, $T* a, $T* b, $T* swaps", "int"},
    // Gives whether a pivot is no larger than its own rounding error.
    {"IsSingular", kFloating, R"(
  for (long k = 0; k < n; ++k) {
    $T sizes = 0;
    for (long j = 0; j < k; ++j) sizes += fabs$f(a[k * n + j] * a[j * n + k]);
    if (fabs$f(a[k * n + k]) <= 0x1p-52 * n * sizes) return 1;
  }
  return 0;)",
     "long n, const $T* a", "int"},
    {"Solve", kFloating, R"(
  if (!@CheckFinite(n, a, n * m, b)) return 0;
  @Eliminate(n, m, a, b, 0);
  return @Substitute(n, m, a, b, 0, 0) | @IsSingular(n, a);)",
     "long n, long m, $T* a, $T* b", "int"},
    // Here a has one more row, for the swaps.
    {"Lu", kFloating, R"(
  if (!@CheckFinite(n, a, n * n + n, a)) return 0;
  @Eliminate(n, 0, a, a, a + n * n);
  return @IsSingular(n, a);)",
     "long n, $T* a", "int"},
    // Solves by the factors that Lu gave, or by their transpose.
    {"LuSolve", kFloating, R"(
  for (long k = 0; k < n; ++k) {
    if (swaps[k] >= 0 && swaps[k] < n) continue;
    for (long j = 0; j < n * m; ++j) b[j] = NAN;
    return;
  }
  for (long k = 0; !transposed && k < n; ++k) @SwapRows(m, b, (long)swaps[k], k);
  @Substitute(n, m, a, b, 1, !transposed);
  @Substitute(n, m, a, b, 0, transposed);
  for (long k = n; transposed && k-- > 0;) @SwapRows(m, b, (long)swaps[k], k);)",
     "long n, long m, const $T* a, $T* b, const $T* swaps, int transposed",
     "void"},
    // Writes the determinant, its sign, and the logarithm of its size. The
    // exponent is kept apart, so that no partial product overflows.
    {"Determinant", kFloating, R"(
  int exponent = 0, of_pivot, of_product;
  if (!@CheckFinite(n, a, 3, result)) return;
  $T fraction = @Eliminate(n, 0, a, a, 0);
  for (long i = 0; i < n; ++i) {
    fraction = frexp$f(fraction * frexp$f(a[i * n + i], &of_pivot), &of_product);
    exponent += of_pivot + of_product;
  }
  if (fabs$f(fraction) < 0.7$f) {
    fraction *= 2;
    --exponent;
  }
  result[0] = ldexp$f(fraction, exponent);
  result[1] = @Sign(fraction);
  result[2] = log$f(fabs$f(fraction)) + exponent * 0.69314718055994531$f;)",
     "long n, $T* a, $T* result", "void"},
    // Factors the symmetric part of a, and gives whether that failed.
    {"Cholesky", kFloating, R"(
  if (!@CheckFinite(n, a, n * n, a)) return 0;
  for (long i = 0; i < n; ++i) {
    for (long j = 0; j <= i; ++j) {
      $T rest = a[i * n + j] / 2 + a[j * n + i] / 2;
      for (long k = 0; k < j; ++k) rest -= a[i * n + k] * a[j * n + k];
      if (i == j && !(rest > 0)) return 1;
      a[j * n + i] = 0;
      a[i * n + j] = i == j ? sqrt$f(rest) : rest / a[j * n + j];
    }
  }
  return 0;)",
     "long n, $T* a", "int"},
};

}  // namespace

std::optional<Helper> FindHelper(std::string_view name, DType dtype) {
  const Helper::Kinds kind = IsFloating(dtype) ? kFloating : kInteger;
  for (const Helper& helper : kHelpers) {
    if (helper.name == name && (helper.kinds == kind || helper.kinds == kBoth))
      return helper;
  }
  for (const ElementwiseDef& op : kElementwiseDefs) {
    if (op.name == name && op.signature.c99 != nullptr && kind == kFloating)
      return Helper{op.name, kFloating, op.signature.c99};
  }
  return std::nullopt;
}

}  // namespace tapeflow::internal::c99

#include "src/backends/c99/syntax.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <limits>
#include <string_view>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "src/core/fail.h"

namespace tapeflow::internal::c99 {
namespace {

// Of C up to C23 and of C++, which may include the declarations.
constexpr std::string_view kKeywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch"
    " char class co_await co_return co_yield compl concept const const_cast"
    " consteval constexpr constinit continue decltype default delete do double"
    " dynamic_cast else enum explicit export extern false float for friend goto"
    " if inline int long main mutable namespace new noexcept not not_eq nullptr"
    " operator or or_eq private protected public register reinterpret_cast"
    " requires restrict return short signed sizeof static static_assert"
    " static_cast std struct switch template this thread_local throw true try"
    " typedef typeid typename typeof typeof_unqual union unsigned using virtual"
    " void volatile while xor xor_eq ";

// Each also comes with the suffixes f and l, and many with the prefix c.
constexpr std::string_view kMathNames =
    " abs acos acosh arg asin asinh atan atan2 atanh cbrt ceil conj copysign"
    " cos cosh drem erf erfc exp exp10 exp2 expm1 fabs fdim finite floor fma"
    " fmax fmin fmod frexp gamma hypot ilogb isinf isnan j0 j1 jn ldexp lgamma"
    " llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint"
    " nextafter nexttoward pow pow10 remainder remquo rint round roundeven"
    " scalb scalbln scalbn signbit significand sin sincos sinh sqrt tan tanh"
    " tgamma trunc y0 y1 yn cimag cimagf cimagl cproj cprojf cprojl creal"
    " crealf creall ";

// The other names of <math.h>, and the functions that compilers know.
constexpr std::string_view kLibraryNames =
    " INFINITY NAN NULL fpclassify isfinite isgreater isgreaterequal isless"
    " islessequal islessgreater isnormal isunordered lgamma_r math_errhandling"
    " signgam abort aligned_alloc alloca assert bcmp bcopy bzero calloc errno"
    " exit feclearexcept fegetenv fegetexceptflag fegetround feholdexcept"
    " feraiseexcept fesetenv fesetexceptflag fesetround fetestexcept"
    " feupdateenv ffs fork fprintf fputc fputs free fscanf fwrite imaxabs index"
    " isalnum isalpha isblank iscntrl isdigit isgraph islower isprint ispunct"
    " isspace isupper isxdigit labs linux llabs malloc memchr memcmp memcpy"
    " memmove memset printf putc putchar puts realloc rindex scanf snprintf"
    " sprintf sscanf strcat strchr strcmp strcpy strcspn strdup strftime strlen"
    " strncat strncmp strncpy strpbrk strrchr strspn strstr tolower toupper"
    " unix vfprintf vprintf vsnprintf vsprintf ";

bool IsListed(std::string_view list, const std::string& word) {
  return list.find(" " + word + " ") != std::string_view::npos;
}

bool IsMathFunction(const std::string& name) {
  const auto is_real = [](const std::string& word) {
    return IsListed(kMathNames, word) ||
           ((word.ends_with('f') || word.ends_with('l')) &&
            IsListed(kMathNames, word.substr(0, word.size() - 1)));
  };
  return is_real(name) || (name.starts_with('c') && is_real(name.substr(1)));
}

// The families of types and macros in <math.h> and <stdint.h>.
bool IsInReservedFamily(const std::string& name) {
  for (const char* prefix : {"_", "FP_", "HUGE_VAL", "M_", "MATH_"}) {
    if (name.starts_with(prefix)) return true;
  }
  for (const char* suffix : {"_t", "_C", "_MAX", "_MIN", "_WIDTH"}) {
    if (name.ends_with(suffix)) return true;
  }
  return false;
}

template <class T>
std::string Literal(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    const char* sign = std::signbit(value) ? "-" : "";
    if (std::isnan(value)) return absl::StrCat(sign, "NAN");
    if (std::isinf(value)) return absl::StrCat(sign, "INFINITY");
    // A decimal constant may be rounded either way; a hexadecimal one is exact.
    char digits[32];
    char* end = std::to_chars(digits, std::end(digits), std::abs(double{value}),
                              std::chars_format::hex)
                    .ptr;
    return absl::StrCat(sign, "0x", std::string(digits, end),
                        sizeof(T) == 4 ? "f" : "");
  } else {
    // The least integer is not the negation of a literal of its type.
    if (std::is_signed_v<T> && value == std::numeric_limits<T>::min())
      return absl::StrCat("INT", 8 * sizeof(T), "_MIN");
    return absl::StrCat(int64_t{value});
  }
}

}  // namespace

const char* TypeName(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
      return "uint8_t";
    case DType::kInt32:
      return "int32_t";
    case DType::kInt64:
      return "int64_t";
    case DType::kFloat32:
      return "float";
    case DType::kFloat64:
      return "double";
    case DType::kFloat16:
    case DType::kBFloat16:
      return "uint16_t";
    case DType::kComplex64:
    case DType::kComplex128:
      FailWith(ErrorCode::kUnimplemented, "ExportC", "a ", dtype,
               " tensor cannot be an argument, a result or the state of a "
               "loop; use its real and imaginary parts there");
  }
  ThrowUnhandledDType(dtype);
}

std::string Tag(DType dtype) {
  return InfoOf(dtype).name[0] + std::to_string(8 * SizeOf(dtype));
}

std::vector<std::string> Literals(const Tensor& tensor) {
  std::vector<std::string> literals;
  VisitAnyDType(tensor.dtype(), [&]<class T>(T) {
    if constexpr (NarrowElement<T>) {
      for (const T value : tensor.ToVector<T>())
        literals.push_back(Literal(value.bits));
    } else if constexpr (std::is_arithmetic_v<T>) {
      for (const T value : tensor.ToVector<T>())
        literals.push_back(Literal(value));
    } else {
      ThrowUnhandledDType(tensor.dtype());
    }
  });
  return literals;
}

void CheckFunctionName(const std::string& name) {
  const auto refuse = [&](const char* reason) {
    Fail("ExportC", "the name \"", absl::CEscape(name), "\" ", reason);
  };
  const auto is_word_character = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  if (name.empty() || absl::ascii_isdigit(name[0]) ||
      !std::all_of(name.begin(), name.end(), is_word_character)) {
    refuse(
        "is not a C identifier; it must be a letter followed by letters, "
        "digits and underscores");
  }
  if (IsListed(kKeywords, name))
    refuse("has a meaning in C or C++; choose another");
  if (IsMathFunction(name) || IsListed(kLibraryNames, name) ||
      IsInReservedFamily(name))
    refuse("is reserved by the C library; choose another");
}

std::string Comment(const std::string& text) {
  std::string comment = "/*\n";
  for (const auto line : absl::StrSplit(text, '\n')) {
    comment += line.empty() ? " *" : " * ";
    for (const char c : line) {
      // A space breaks up a comment's delimiter or a trigraph.
      const char last = comment.back();
      if ((last == '*' && c == '/') || (last == '/' && c == '*') ||
          (last == '?' && c == '?'))
        comment += ' ';
      // A backslash could splice lines, and other bytes are not portable.
      if (absl::ascii_isprint(c) && c != '\\') {
        comment += c;
      } else {
        absl::StrAppend(&comment, "\\x",
                        absl::Hex(static_cast<uint8_t>(c), absl::kZeroPad2));
      }
    }
    comment += '\n';
  }
  return comment + " */\n";
}

}  // namespace tapeflow::internal::c99

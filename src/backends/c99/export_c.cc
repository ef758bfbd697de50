// The exported file: its comment, its declarations and its functions.

#include "tapeflow/compiler/export_c.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "src/backends/c99/emit.h"
#include "src/backends/c99/lower.h"
#include "src/backends/c99/syntax.h"
#include "src/core/fail.h"
#include "src/core/float_mode.h"
#include "src/graph/device_function.h"

namespace tapeflow {
namespace internal::c99 {
namespace {

constexpr const char* kUsage = R"(
Arrays are dense and row-major, and must not overlap. A bool is 0 or 1. The
workspace need not be set or kept, and each thread needs its own.

The result is $name_ok, which is 0; or $name_bad_index for an index out of
range; $name_bad_matrix for a matrix that is singular or not positive
definite; $name_not_finite for a step that an optimizer refused; or
$name_bad_value for any other input that has no result, such as an integer
divisor of 0. After an error, nothing but the workspace has changed.

Compile as C99 or later, and link with -lm. For the declarations alone, define
$name_DECLARATIONS_ONLY and include this file.)";

constexpr const char* kFile = R"(
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  $name_ok,
  $name_bad_index,
  $name_bad_matrix,
  $name_not_finite,
  $name_bad_value
};

typedef struct $name_workspace {
$members} $name_workspace;

$state$head;

#ifdef __cplusplus
}
#endif

#ifndef $name_DECLARATIONS_ONLY

/* Sums are compensated and NaN has a meaning, so -ffast-math is undone here. */
#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma clang diagnostic ignored "-Wnan-infinity-disabled"
#pragma float_control(precise, on, push)
#pragma clang fp reassociate(off)
#if __FINITE_MATH_ONLY__
/* Clang would still take the arguments and results of functions to be finite. */
#pragma clang optimize off
#endif
#elif defined(__GCC_IEC_559) && __GCC_IEC_559 == 0
#define $name_RESTORES_OPTIONS
#pragma GCC push_options
#ifndef __OPTIMIZE__
/* Without optimisation, GCC would still turn comparisons round. */
#pragma GCC optimize("O1")
#endif
#pragma GCC optimize("no-fast-math", "no-unsafe-math-optimizations")
#pragma GCC optimize("no-associative-math", "no-reciprocal-math")
#pragma GCC optimize("no-finite-math-only", "signed-zeros")
#if defined(__x86_64__) || defined(__i386__)
#pragma GCC target("ieee-fp")
#endif
#elif defined(__FAST_MATH__) || defined(_M_FP_FAST)
#error "tapeflow: this compiler must build this file without fast math"
#endif

#include <math.h>

$definitions$init#if defined(__GNUC__)
__attribute__((noinline))
#endif
static int $name_compute($parameters) {
$statements  return $name_ok;
}

/* The caller may round in another way, or flush subnormal numbers to zero. */
$head {
  int status;
#if defined(__GNUC__) && defined(__x86_64__) && defined(__SSE__)
  const uint32_t usual = 0x1f80;
  uint32_t mode;
  __asm__ volatile("stmxcsr %0" : "=m"(mode));
  if ((mode & 0xffc0) != usual) {
    __asm__ volatile("ldmxcsr %0" : : "m"(usual) : "memory");
    status = $name_compute($arguments);
    __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
    return status;
  }
#elif defined(__GNUC__) && defined(__aarch64__)
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  if (mode != 0) {
    __asm__ volatile("msr fpcr, xzr" : : : "memory");
    status = $name_compute($arguments);
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
    return status;
  }
#endif
  status = $name_compute($arguments);
  return status;
}

#if defined(__clang__)
#if __FINITE_MATH_ONLY__
#pragma clang optimize on
#endif
#pragma float_control(pop)
#pragma clang diagnostic pop
#elif defined($name_RESTORES_OPTIONS)
#pragma GCC pop_options
#endif

#endif
)";

constexpr const char* kStateDeclarations = R"(typedef struct $name_state {
$members} $name_state;

void $name_init($name_state* state);

)";

class Exporter {
 public:
  Exporter(const Graph& graph, const ExportOptions& options)
      : options_(options), pure_(Lower(graph)), out_(options.name) {
    AddParameter(options.name + "_workspace*", "work", "scratch memory");
    BindState();
    BindInputs();
    WriteBody();
  }

  std::string File() const {
    const std::string& name = options_.name;
    std::string init;
    std::string state;
    if (!state_members_.empty()) {
      init = absl::StrCat("void ", name, "_init(", name, "_state* state) {\n",
                          init_statements_, "}\n\n");
      state = absl::StrReplaceAll(
          kStateDeclarations, {{"$name", name}, {"$members", state_members_}});
    }
    const std::string parameters =
        "\n    " + absl::StrJoin(parameters_, ",\n    ");
    const std::string head = absl::StrCat("int ", name, "(", parameters, ")");
    return Comment(Introduction()) +
           absl::StrReplaceAll(kFile,
                               {{"$name", name},
                                {"$members", out_.workspace().Members()},
                                {"$state", state},
                                {"$head", head},
                                {"$parameters", parameters},
                                {"$arguments", absl::StrJoin(names_, ", ")},
                                {"$definitions", out_.Definitions()},
                                {"$init", init},
                                {"$statements", statements_}});
  }

 private:
  const Graph& graph() const { return pure_.graph; }

  bool IsAssigned(ValueId id) const {
    return std::binary_search(pure_.assigned.begin(), pure_.assigned.end(), id);
  }

  void AddParameter(const std::string& type, const std::string& name,
                    const std::string& meaning) {
    parameters_.push_back(absl::StrCat(type, " ", name));
    names_.push_back(name);
    absl::StrAppend(&legend_, "  ", name, ": ", meaning, "\n");
  }

  // Captured variables that are assigned. The others become constants.
  void BindState() {
    int count = 0;
    for (const auto& [id, variable] : graph().captures) {
      if (!IsAssigned(id)) continue;
      const std::string member = absl::StrCat("variable", count++);
      absl::StrAppend(&state_members_, "  ", TypeName(variable.dtype()), " ",
                      member, "[", std::max<int64_t>(variable.size(), 1),
                      "]; /* ", Text(variable.type()), " */\n");
      bound_[id] = View::Array("state->" + member, variable.type());
      out_.Copy(bound_[id], out_.Constant(variable));
    }
    if (count == 0) return;
    init_statements_ = "  (void)state;\n" + out_.TakeStatements();
    AddParameter(options_.name + "_state*", "state",
                 "the variables that a call assigns");
  }

  void BindInputs() {
    for (size_t i = 0; i < graph().inputs.size(); ++i) {
      const ValueId id = graph().inputs[i];
      const TensorType& type = graph().values[id].type;
      const std::string name = absl::StrCat("in", i);
      const bool assigned = IsAssigned(id);
      AddParameter(
          absl::StrCat(assigned ? "" : "const ", TypeName(type.dtype), "*"),
          name, Text(type, assigned ? ", a variable that a call assigns" : ""));
      bound_[id] = View::Array(name, type);
    }
  }

  // Nothing outside the workspace is written until no op can fail any more.
  void WriteBody() {
    Views results = EmitGraph(out_, graph(), bound_);
    if (!out_.unsupported().empty()) {
      FailWith(ErrorCode::kUnimplemented, "ExportC", "there is no C for ",
               absl::StrJoin(out_.unsupported(), ", "),
               "; compute that outside the function and pass it in, or write "
               "it with other ops");
    }
    const size_t num_outputs = results.size() - pure_.assigned.size();
    for (size_t i = 0; i < num_outputs; ++i) {
      const TensorType type = results[i].type();
      const std::string name = absl::StrCat("out", i);
      AddParameter(absl::StrCat(TypeName(type.dtype), "*"), name, Text(type));
      out_.Copy(View::Array(name, type), results[i]);
    }
    Views variables;
    for (const ValueId id : pure_.assigned) variables.push_back(bound_[id]);
    out_.CopyAll(variables, {results.begin() + num_outputs, results.end()});
    // Any parameter may have gone unused.
    for (const std::string& name : names_)
      absl::StrAppend(&statements_, "  (void)", name, ";\n");
    statements_ += out_.TakeStatements();
  }

  std::string Introduction() const {
    std::string text = "$name, exported by tapeflow. To call it:\n\n";
    text += "  static $name_workspace work;\n";
    if (!state_members_.empty())
      text += "  static $name_state state;\n  $name_init(&state);  (once)\n";
    const auto argument = [](std::string* list, const std::string& name) {
      absl::StrAppend(list, name == "work" || name == "state" ? "&" : "", name);
    };
    absl::StrAppend(&text, "  int status = $name(",
                    absl::StrJoin(names_, ", ", argument), ");\n\n", legend_,
                    "\nThe workspace holds ", out_.workspace().bytes(),
                    " bytes of values.\n", kUsage);
    return (options_.description.empty() ? "" : options_.description + "\n\n") +
           absl::StrReplaceAll(text, {{"$name", options_.name}});
  }

  const ExportOptions& options_;
  PureGraph pure_;
  Writer out_;
  std::map<ValueId, View> bound_;
  std::vector<std::string> parameters_;
  std::vector<std::string> names_;
  std::string legend_;
  std::string state_members_;
  std::string init_statements_;
  std::string statements_;
};

}  // namespace
}  // namespace internal::c99

std::string ExportC(const TracedGraph& graph, const ExportOptions& options) {
  const internal::DefaultFloatMode mode;
  internal::c99::CheckFunctionName(options.name);
  // An optimised graph was scheduled for another back end.
  const internal::Graph& traced = graph.graph_as_traced();
  if (traced.HasHiddenInputs()) {
    internal::FailWith(ErrorCode::kFailedPrecondition, "ExportC",
                       "the function captured a tensor of a tape or of another "
                       "transform; pass that as an argument");
  }
  if (internal::UsesDevices(traced)) {
    internal::FailWith(ErrorCode::kFailedPrecondition, "ExportC",
                       "the function uses devices; copy what it captures to "
                       "the host, with CopyTo(tensor, Device())");
  }
  return internal::c99::Exporter(traced, options).File();
}

}  // namespace tapeflow

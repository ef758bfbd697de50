#include "src/backends/c99/writer.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "src/backends/c99/helpers.h"
#include "src/backends/c99/syntax.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/registry.h"

namespace tapeflow::internal::c99 {
namespace {

constexpr size_t kLineWidth = 80;

std::string WrappedList(const std::vector<std::string>& items) {
  std::string list;
  size_t column = kLineWidth;
  for (const std::string& item : items) {
    if (column + item.size() + 2 > kLineWidth) {
      list += "\n ";
      column = 1;
    }
    absl::StrAppend(&list, " ", item, ",");
    column += item.size() + 2;
  }
  return list;
}

// The result type, the name and the parameters of a helper.
std::string HeadOf(const Helper& helper, const std::string& name) {
  if (helper.parameters != nullptr)
    return absl::StrCat(helper.result, " ", name, "(", helper.parameters, ")");
  constexpr const char* kParameters[] = {"$T a", "$T a, $T b",
                                         "$T a, $T b, $T c"};
  const formula::Signature& signature =
      static_cast<const ElementwiseDef&>(FindOp(helper.name)).signature;
  return absl::StrCat(signature.is_predicate ? "uint8_t " : "$T ", name, "(",
                      kParameters[signature.arity - 1], ")");
}

}  // namespace

void Writer::Block(const std::string& head, absl::FunctionRef<void()> body) {
  Line(head, head.empty() ? "{" : " {");
  ++depth_;
  body();
  --depth_;
  Line("}");
}

void Writer::ForEach(absl::Span<const int64_t> shape, LoopBody body) {
  if (std::count(shape.begin(), shape.end(), 0) > 0) return;
  const int outer_loops = loop_depth_;
  Index index;
  for (const int64_t size : shape) {
    index.push_back(size == 1 ? "0" : absl::StrCat("i", loop_depth_++));
    if (size == 1) continue;
    const std::string& i = index.back();
    Line("for (long ", i, " = 0; ", i, " < ", size, "; ++", i, ") {");
    ++depth_;
  }
  body(index);
  for (; loop_depth_ > outer_loops; --loop_depth_) {
    --depth_;
    Line("}");
  }
}

void Writer::ForEachInScope(absl::Span<const int64_t> shape, LoopBody body) {
  if (Shape(shape).num_elements() != 1) return ForEach(shape, body);
  Block("", [&] { ForEach(shape, body); });
}

void Writer::ReturnIf(const std::string& condition, const char* status) {
  Line("if (", condition, ") return ", name_, "_", status, ";");
}

void Writer::Map(
    const View& to, const Views& from,
    absl::FunctionRef<std::string(const Expressions&)> expression) {
  Views views = {to};
  for (const View& view : from) views.push_back(view.BroadcastTo(to.shape));
  MergeAxes(views);
  ForEach(views[0].shape, [&](const Index& index) {
    Expressions elements;
    for (size_t i = 1; i < views.size(); ++i)
      elements.push_back(views[i].At(index));
    Line(views[0].At(index), " = ", expression(elements), ";");
  });
}

void Writer::Copy(const View& to, const View& from) {
  Map(to, {from}, [&](const Expressions& x) {
    if (to.dtype == from.dtype) return x[0];
    return absl::StrCat("(", TypeName(to.dtype), ")", x[0]);
  });
}

void Writer::CopyAll(const Views& to, Views from) {
  std::set<const Storage*> written;
  for (const View& view : to) written.insert(view.storage.get());
  for (size_t i = 0; i < to.size(); ++i) {
    if (from[i] != to[i] && written.contains(from[i].storage.get()))
      from[i] = Clone(from[i]);
  }
  for (size_t i = 0; i < to.size(); ++i) {
    if (from[i] != to[i]) Copy(to[i], from[i]);
  }
}

View Writer::Clone(const View& view) {
  View clone = Allocate(view.type());
  Copy(clone, view);
  return clone;
}

View Writer::Constant(const Tensor& tensor) {
  const std::vector<std::string> literals = Literals(tensor);
  if (literals.empty()) return View::Filled("0", tensor.type());
  if (std::ranges::count(literals, literals[0]) == tensor.size())
    return View::Filled(literals[0], tensor.type());
  const std::string name = absl::StrCat(name_, "_constant", constants_.size());
  View view = View::Array(name, tensor.type());
  constants_.emplace_back(
      view.storage,
      absl::StrCat("static const ", TypeName(tensor.dtype()), " ", name, "[",
                   tensor.size(), "] = {", WrappedList(literals), "\n};\n\n"));
  return view;
}

std::string Writer::Call(const std::string& helper, DType dtype,
                         const Expressions& arguments) {
  return absl::StrCat(Define(helper, dtype), "(",
                      absl::StrJoin(arguments, ", "), ")");
}

std::string Writer::Definitions() const {
  std::string definitions;
  for (const auto& [storage, definition] : constants_) {
    if (storage->is_used) definitions += definition;
  }
  return definitions + helpers_;
}

std::string Writer::Define(const std::string& helper, DType dtype) {
  std::string name = absl::StrCat(name_, "_", helper, "_", Tag(dtype));
  if (!helper_names_.insert(name).second) return name;
  const Helper found = *FindHelper(helper, dtype);
  std::string body = found.body;
  if (!body.starts_with('\n')) body = "\n  return " + body + ";";
  // This defines the helpers that it calls, which must come first.
  const std::string definition =
      Instantiate(HeadOf(found, name) + " {" + body, dtype);
  absl::StrAppend(&helpers_, "static inline ", definition, "\n}\n\n");
  return name;
}

std::string Writer::Instantiate(const std::string& text, DType dtype) {
  std::string code;
  for (size_t i = 0; i < text.size();) {
    const char mark = text[i++];
    if (mark != '@' && mark != '#') {
      code += mark;
      continue;
    }
    std::string callee;
    while (absl::ascii_isalnum(text[i])) callee += text[i++];
    code += Define(callee, mark == '#' ? DType::kFloat64 : dtype);
  }
  return absl::StrReplaceAll(
      code, {{"$T", TypeName(dtype)},
             {"$U", dtype == DType::kInt64 ? "uint64_t" : "uint32_t"},
             {"$f", dtype == DType::kFloat32 ? "f" : ""}});
}

}  // namespace tapeflow::internal::c99

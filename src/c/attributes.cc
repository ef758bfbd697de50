#include <string>
#include <utility>

#include "src/c/op.h"
#include "src/core/fail.h"

namespace tapeflow::internal::c {
namespace {

// In the order of Attribute, which is that of tapeflow_attribute_kind.
constexpr const char* kKindNames[] = {"an int",    "a bool",         "a double",
                                      "a dtype",   "a list of ints", "a string",
                                      "a function"};

// Throws if there is no such attribute.
size_t IndexOf(const Signature& signature, std::string_view attribute) {
  const std::vector<Parameter>& parameters = signature.parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].name == attribute) return i;
  }
  std::string known;
  for (const Parameter& parameter : parameters)
    known += Text(known.empty() ? "'" : ", '", parameter.name, "'");
  FailWith(ErrorCode::kNotFound, signature.name, "has no attribute '",
           attribute, "'; it has ", known.empty() ? "none" : known);
}

void Set(const Arguments& args, tapeflow_op* op, const char* name,
         Attribute value) {
  const Signature& signature = args.NotNull(op, "op")->signature;
  const size_t i = IndexOf(signature, args.NotNull(name, "name"));
  const tapeflow_attribute_kind kind = KindOf(signature.parameters[i]);
  if (kind != TAPEFLOW_ATTRIBUTE_ANY &&
      std::cmp_not_equal(kind, value.index())) {
    Fail(signature.name, "attribute '", name, "' is ", kKindNames[kind],
         ", got ", kKindNames[value.index()]);
  }
  op->settings[i] = std::move(value);
}

template <tapeflow_attribute_kind kKind>
const auto& Get(const Arguments& args, const tapeflow_op* op,
                const char* name) {
  const Signature& signature = args.NotNull(op, "op")->signature;
  const std::optional<Attribute>& setting =
      op->settings[IndexOf(signature, args.NotNull(name, "name"))];
  if (!setting)
    FailWith(ErrorCode::kNotFound, signature.name, "attribute '", name,
             "' is not set");
  if (setting->index() != kKind) {
    Fail(signature.name, "attribute '", name, "' is ",
         kKindNames[setting->index()], ", and was read as ", kKindNames[kKind]);
  }
  return std::get<kKind>(*setting);
}

template <tapeflow_attribute_kind kKind, class T>
tapeflow_code GetNumber(const char* who, const tapeflow_op* op,
                        const char* name, T* value, tapeflow_status* status) {
  return Guard(who, status, [&](Arguments args) {
    *args.NotNull(value, "value") = static_cast<T>(Get<kKind>(args, op, name));
  });
}

}  // namespace
}  // namespace tapeflow::internal::c

namespace c = tapeflow::internal::c;

size_t tapeflow_op_num_attributes(const tapeflow_op* op) {
  return op == nullptr ? 0 : op->settings.size();
}

tapeflow_code tapeflow_op_attribute_info(const tapeflow_op* op, size_t index,
                                         tapeflow_attribute_info* info,
                                         tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    const auto& all = args.NotNull(op, "op")->signature.parameters;
    const tapeflow::internal::Parameter& parameter =
        all[args.Index(index, all.size())];
    *args.NotNull(info, "info") = {parameter.name, c::KindOf(parameter),
                                   parameter.required ? 1 : 0};
  });
}

tapeflow_code tapeflow_op_set_int(tapeflow_op* op, const char* name,
                                  int64_t value, tapeflow_status* status) {
  return c::Guard(__func__, status,
                  [&](c::Arguments args) { c::Set(args, op, name, value); });
}

tapeflow_code tapeflow_op_set_bool(tapeflow_op* op, const char* name,
                                   int32_t value, tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    c::Set(args, op, name, value != 0);
  });
}

tapeflow_code tapeflow_op_set_double(tapeflow_op* op, const char* name,
                                     double value, tapeflow_status* status) {
  return c::Guard(__func__, status,
                  [&](c::Arguments args) { c::Set(args, op, name, value); });
}

tapeflow_code tapeflow_op_set_dtype(tapeflow_op* op, const char* name,
                                    tapeflow_dtype value,
                                    tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    c::Set(args, op, name, c::DTypeFromC(args.who(), value));
  });
}

tapeflow_code tapeflow_op_set_ints(tapeflow_op* op, const char* name,
                                   const int64_t* values, size_t count,
                                   tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    const auto list = args.Array(values, count, "values");
    c::Set(args, op, name, tapeflow::Dims(list.begin(), list.end()));
  });
}

tapeflow_code tapeflow_op_set_string(tapeflow_op* op, const char* name,
                                     const char* value,
                                     tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    c::Set(args, op, name, std::string(args.NotNull(value, "value")));
  });
}

tapeflow_code tapeflow_op_get_int(const tapeflow_op* op, const char* name,
                                  int64_t* value, tapeflow_status* status) {
  return c::GetNumber<TAPEFLOW_ATTRIBUTE_INT>(__func__, op, name, value,
                                              status);
}

tapeflow_code tapeflow_op_get_bool(const tapeflow_op* op, const char* name,
                                   int32_t* value, tapeflow_status* status) {
  return c::GetNumber<TAPEFLOW_ATTRIBUTE_BOOL>(__func__, op, name, value,
                                               status);
}

tapeflow_code tapeflow_op_get_double(const tapeflow_op* op, const char* name,
                                     double* value, tapeflow_status* status) {
  return c::GetNumber<TAPEFLOW_ATTRIBUTE_DOUBLE>(__func__, op, name, value,
                                                 status);
}

tapeflow_code tapeflow_op_get_dtype(const tapeflow_op* op, const char* name,
                                    tapeflow_dtype* value,
                                    tapeflow_status* status) {
  return c::GetNumber<TAPEFLOW_ATTRIBUTE_DTYPE>(__func__, op, name, value,
                                                status);
}

tapeflow_code tapeflow_op_get_ints(const tapeflow_op* op, const char* name,
                                   const int64_t** values, size_t* count,
                                   tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    const tapeflow::Dims& list =
        c::Get<TAPEFLOW_ATTRIBUTE_INTS>(args, op, name);
    args.NotNull(count, "count");
    *args.NotNull(values, "values") = list.data();
    *count = list.size();
  });
}

tapeflow_code tapeflow_op_get_string(const tapeflow_op* op, const char* name,
                                     const char** value,
                                     tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    *args.NotNull(value, "value") =
        c::Get<TAPEFLOW_ATTRIBUTE_STRING>(args, op, name).c_str();
  });
}

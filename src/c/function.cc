#include <variant>

#include "src/c/tensor.h"
#include "src/core/fail.h"
#include "tapeflow/io/saved_function.h"
#include "tapeflow/transforms/trace.h"

namespace tapeflow::internal::c {
namespace {

struct Body {
  Tensors operator()(const Tensors& x) const {
    const tapeflow_list inputs(x);
    tapeflow_list outputs;
    CallBack("the traced function", [&](tapeflow_status* status) {
      callback(user_data, &inputs, &outputs, status);
    });
    return outputs.tensors();
  }

  tapeflow_body callback;
  void* user_data;
};

}  // namespace
}  // namespace tapeflow::internal::c

namespace c = tapeflow::internal::c;

struct tapeflow_function {
  std::variant<tapeflow::Traced<c::Body>, tapeflow::LoadedFunction> value;
};

namespace {

const tapeflow::LoadedFunction& Loaded(const c::Arguments& args,
                                       const tapeflow_function* function) {
  const auto* loaded = std::get_if<tapeflow::LoadedFunction>(
      &args.NotNull(function, "function")->value);
  if (loaded != nullptr) return *loaded;
  tapeflow::internal::FailWith(
      tapeflow::ErrorCode::kFailedPrecondition, args.who(),
      "needs a function from tapeflow_function_load, got a traced one");
}

tapeflow_function* NewTraced(const char* who, const tapeflow_context* context,
                             const c::Body& body, bool recheck,
                             tapeflow_status* status) {
  return c::GuardResult(who, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    args.NotNull(body.callback, "body");
    return new tapeflow_function{tapeflow::Trace(body, {.recheck = recheck})};
  });
}

}  // namespace

tapeflow_function* tapeflow_function_trace(const tapeflow_context* context,
                                           tapeflow_body body, void* user_data,
                                           tapeflow_status* status) {
  return NewTraced(__func__, context, {body, user_data},
                   /*recheck=*/true, status);
}

tapeflow_function* tapeflow_function_trace_unchecked(
    const tapeflow_context* context, tapeflow_body body, void* user_data,
    tapeflow_status* status) {
  return NewTraced(__func__, context, {body, user_data},
                   /*recheck=*/false, status);
}

tapeflow_function* tapeflow_function_load(const tapeflow_context* context,
                                          const char* path,
                                          tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    return new tapeflow_function{
        tapeflow::LoadFunction(args.NotNull(path, "path"))};
  });
}

void tapeflow_function_delete(tapeflow_function* function) { delete function; }

tapeflow_list* tapeflow_function_call(const tapeflow_function* function,
                                      const tapeflow_tensor* const* inputs,
                                      size_t num_inputs,
                                      tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    const c::Tensors x = c::TensorsFromC(args, inputs, num_inputs, "inputs");
    return new tapeflow_list(
        std::visit([&](const auto& f) { return f(x); },
                   args.NotNull(function, "function")->value));
  });
}

tapeflow_code tapeflow_function_save(const tapeflow_function* function,
                                     const tapeflow_tensor* const* inputs,
                                     size_t num_inputs, const char* path,
                                     tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    const auto* traced = std::get_if<tapeflow::Traced<c::Body>>(
        &args.NotNull(function, "function")->value);
    tapeflow::SaveFunction(args.NotNull(path, "path"),
                           traced == nullptr
                               ? Loaded(args, function).graph()
                               : traced->GraphFor(c::TensorsFromC(
                                     args, inputs, num_inputs, "inputs")));
  });
}

tapeflow_code tapeflow_function_input_types(const tapeflow_function* function,
                                            tapeflow_type* inputs,
                                            size_t* num_inputs,
                                            tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    std::vector<tapeflow_type> types;
    for (const tapeflow::TensorType& type :
         Loaded(args, function).input_types())
      types.push_back(c::TypeToC(type));
    c::GiveTypes(args, types, inputs, num_inputs);
  });
}

tapeflow_list* tapeflow_function_variables(const tapeflow_function* function,
                                           tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_list(Loaded(args, function).variables());
  });
}

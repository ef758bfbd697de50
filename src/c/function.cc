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

using AnyFunction = std::variant<Traced<Body>, LoadedFunction>;

const LoadedFunction& Loaded(const char* who, const AnyFunction& function) {
  const auto* loaded = std::get_if<LoadedFunction>(&function);
  if (loaded == nullptr) {
    FailWith(ErrorCode::kFailedPrecondition, who,
             "needs a function from tapeflow_function_load, got a traced one");
  }
  return *loaded;
}

}  // namespace
}  // namespace tapeflow::internal::c

namespace c = tapeflow::internal::c;

struct tapeflow_function {
  c::AnyFunction value;
};

namespace {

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
    const c::AnyFunction& any = args.NotNull(function, "function")->value;
    const auto* traced = std::get_if<tapeflow::Traced<c::Body>>(&any);
    tapeflow::SaveFunction(args.NotNull(path, "path"),
                           traced == nullptr
                               ? c::Loaded(args.who(), any).graph()
                               : traced->GraphFor(c::TensorsFromC(
                                     args, inputs, num_inputs, "inputs")));
  });
}

tapeflow_code tapeflow_function_input_types(const tapeflow_function* function,
                                            tapeflow_type* inputs,
                                            size_t* num_inputs,
                                            tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    const c::AnyFunction& any = args.NotNull(function, "function")->value;
    std::vector<tapeflow_type> types;
    for (const tapeflow::TensorType& type :
         c::Loaded(args.who(), any).input_types())
      types.push_back(c::TypeToC(type));
    c::GiveTypes(args, types, inputs, num_inputs);
  });
}

tapeflow_list* tapeflow_function_variables(const tapeflow_function* function,
                                           tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    const c::AnyFunction& any = args.NotNull(function, "function")->value;
    return new tapeflow_list(c::Loaded(args.who(), any).variables());
  });
}

#include "tapeflow/io/tensor_file.h"

#include <memory>

#include "src/c/context.h"
#include "src/c/tensor.h"
#include "src/core/fail.h"

namespace c = tapeflow::internal::c;

tapeflow_tensor* tapeflow_load(const tapeflow_context* context,
                               const char* path, const char* name,
                               tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    args.NotNull(path, "path");
    return new tapeflow_tensor{context->Place(
        name == nullptr ? tapeflow::Load(path) : tapeflow::Load(path, name))};
  });
}

tapeflow_list* tapeflow_load_all(const tapeflow_context* context,
                                 const char* path, tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    auto list = std::make_unique<tapeflow_list>();
    for (const auto& [name, tensor] :
         tapeflow::LoadAll(args.NotNull(path, "path")))
      list->entries.push_back({name, {context->Place(tensor)}});
    return list.release();
  });
}

tapeflow_code tapeflow_save(const tapeflow_tensor* tensor, const char* path,
                            tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tapeflow::Save(args.NotNull(path, "path"),
                   args.NotNull(tensor, "tensor")->value);
  });
}

tapeflow_code tapeflow_save_all(const tapeflow_list* tensors, const char* path,
                                tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    std::vector<tapeflow::internal::NamedTensor> named;
    for (const auto& [name, tensor] :
         args.NotNull(tensors, "tensors")->entries) {
      if (name.empty() || !tensor.value.defined())
        tapeflow::internal::Fail(args.who(), "entry ", named.size(),
                                 " needs both a name and a tensor");
      named.push_back({name, tensor.value});
    }
    tapeflow::internal::SaveNamed(args.NotNull(path, "path"),
                                  {std::move(named)}, {});
  });
}

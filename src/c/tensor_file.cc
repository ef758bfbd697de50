#include "tapeflow/io/tensor_file.h"

#include <memory>

#include "src/c/context.h"
#include "src/c/tensor.h"
#include "src/core/fail.h"

namespace c = tapeflow::internal::c;

namespace {

tapeflow_tensor* LoadOneForC(const char* who, const tapeflow_context* context,
                             const char* path, const char* name,
                             tapeflow::TensorReadOptions options,
                             tapeflow_status* status) {
  return c::GuardResult(who, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    args.NotNull(path, "path");
    return new tapeflow_tensor{
        context->Place(name == nullptr ? tapeflow::Load(path, options)
                                       : tapeflow::Load(path, name, options))};
  });
}

tapeflow_list* LoadAllForC(const char* who, const tapeflow_context* context,
                           const char* path,
                           tapeflow::TensorReadOptions options,
                           tapeflow_status* status) {
  return c::GuardResult(who, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    auto list = std::make_unique<tapeflow_list>();
    for (const auto& [name, tensor] :
         tapeflow::LoadAll(args.NotNull(path, "path"), options))
      list->entries.push_back({name, {context->Place(tensor)}});
    return list.release();
  });
}

void SaveAllForC(c::Arguments args, const tapeflow_list* tensors,
                 const char* path, const tapeflow::SaveAllOptions& options) {
  std::vector<tapeflow::internal::NamedTensor> named;
  for (const auto& [name, tensor] : args.NotNull(tensors, "tensors")->entries) {
    if (name.empty() || !tensor.value.defined())
      tapeflow::internal::Fail(args.who(), "entry ", named.size(),
                               " needs both a name and a tensor");
    named.push_back({name, tensor.value});
  }
  tapeflow::internal::SaveNamed(args.NotNull(path, "path"), {std::move(named)},
                                options);
}

}  // namespace

tapeflow_tensor* tapeflow_load(const tapeflow_context* context,
                               const char* path, const char* name,
                               tapeflow_status* status) {
  return LoadOneForC(__func__, context, path, name, {}, status);
}

tapeflow_list* tapeflow_load_all(const tapeflow_context* context,
                                 const char* path, tapeflow_status* status) {
  return LoadAllForC(__func__, context, path, {}, status);
}

tapeflow_tensor* tapeflow_load_keeping_dtype(const tapeflow_context* context,
                                             const char* path, const char* name,
                                             tapeflow_status* status) {
  return LoadOneForC(__func__, context, path, name, {.keep_dtype = true},
                     status);
}

tapeflow_list* tapeflow_load_all_keeping_dtype(const tapeflow_context* context,
                                               const char* path,
                                               tapeflow_status* status) {
  return LoadAllForC(__func__, context, path, {.keep_dtype = true}, status);
}

tapeflow_code tapeflow_load_metadata(const char* path,
                                     void (*visit)(void* user_data,
                                                   const char* key,
                                                   const char* value),
                                     void* user_data, tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    args.NotNull(visit, "visit");
    for (const auto& [key, value] :
         tapeflow::LoadMetadata(args.NotNull(path, "path")))
      visit(user_data, key.c_str(), value.c_str());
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
    SaveAllForC(args, tensors, path, {});
  });
}

tapeflow_code tapeflow_save_all_with_metadata(
    const tapeflow_list* tensors, const char* path, const char* const* keys,
    const char* const* values, size_t count, tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tapeflow::SaveAllOptions options;
    for (size_t i = 0; i < count; ++i) {
      const char* key = args.NotNull(args.NotNull(keys, "keys")[i], "a key");
      const char* value =
          args.NotNull(args.NotNull(values, "values")[i], "a value");
      if (!options.metadata.emplace(key, value).second)
        tapeflow::internal::Fail(args.who(), "the key '", key,
                                 "' is given twice");
    }
    SaveAllForC(args, tensors, path, options);
  });
}

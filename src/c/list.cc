#include "src/c/tensor.h"

namespace c = tapeflow::internal::c;

tapeflow_list::tapeflow_list(absl::Span<const tapeflow::Tensor> tensors) {
  for (const tapeflow::Tensor& tensor : tensors)
    entries.push_back({"", {tensor}});
}

c::Tensors tapeflow_list::tensors() const {
  c::Tensors result;
  result.reserve(entries.size());
  for (const Entry& entry : entries) result.push_back(entry.tensor.value);
  return result;
}

tapeflow_list* tapeflow_list_new(tapeflow_status* status) {
  return c::GuardResult(status, [] { return new tapeflow_list; });
}

void tapeflow_list_delete(tapeflow_list* list) { delete list; }

tapeflow_code tapeflow_list_append(tapeflow_list* list, const char* name,
                                   const tapeflow_tensor* tensor,
                                   tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    args.NotNull(list, "list")
        ->entries.push_back({name == nullptr ? "" : name,
                             tensor == nullptr ? tapeflow_tensor() : *tensor});
  });
}

size_t tapeflow_list_size(const tapeflow_list* list) {
  return list == nullptr ? 0 : list->entries.size();
}

const tapeflow_tensor* tapeflow_list_get(const tapeflow_list* list,
                                         size_t index,
                                         tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    const auto& entries = args.NotNull(list, "list")->entries;
    const tapeflow_tensor& tensor =
        entries[args.Index(index, entries.size())].tensor;
    return tensor.value.defined() ? &tensor : nullptr;
  });
}

const char* tapeflow_list_name(const tapeflow_list* list, size_t index,
                               tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    const auto& entries = args.NotNull(list, "list")->entries;
    return entries[args.Index(index, entries.size())].name.c_str();
  });
}

#include "src/c/tensor.h"

#include <algorithm>

#include "src/c/context.h"
#include "src/core/fail.h"
#include "src/core/host.h"
#include "src/core/read.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal::c {
namespace {

static_assert(TAPEFLOW_MAX_RANK == kMaxRank && TAPEFLOW_UNKNOWN == kUnknownDim);
static_assert(TAPEFLOW_BFLOAT16 + 1 == kNumDTypes,
              "c_api.h must give each dtype its number in DType");

void CheckBytes(const char* who, const TensorType& type, size_t bytes) {
  const auto count = static_cast<size_t>(type.shape.num_elements());
  const auto each = static_cast<size_t>(SizeOf(type.dtype));
  if (bytes % each != 0 || bytes / each != count) {
    Fail(who, type, " has ", count, " elements of ", each, " bytes, got ",
         bytes, " bytes");
  }
}

}  // namespace

Tensors TensorsFromC(const Arguments& args,
                     const tapeflow_tensor* const* handles, size_t count,
                     const char* name) {
  Tensors tensors;
  tensors.reserve(count);
  for (const tapeflow_tensor* handle : args.Array(handles, count, name)) {
    if (handle == nullptr)
      Fail(args.who(), "got NULL for ", name, "[", tensors.size(), "]");
    tensors.push_back(handle->value);
  }
  return tensors;
}

DType DTypeFromC(const char* who, tapeflow_dtype dtype) {
  if (dtype < 0 || dtype >= kNumDTypes) {
    Fail(who, "needs a dtype from TAPEFLOW_BOOL to TAPEFLOW_BFLOAT16, got ",
         dtype);
  }
  return static_cast<DType>(dtype);
}

TensorType TypeFromC(const char* who, const tapeflow_type& type) {
  const DType dtype = DTypeFromC(who, type.dtype);
  if (type.rank < 0 || type.rank > kMaxRank)
    Fail(who, "needs a rank from 0 to ", kMaxRank, ", got ", type.rank);
  return {dtype, Shape(absl::MakeConstSpan(type.shape, type.rank), who)};
}

tapeflow_type TypeToC(const TensorType& type) {
  tapeflow_type result = {static_cast<tapeflow_dtype>(type.dtype),
                          static_cast<int32_t>(type.shape.size()),
                          {}};
  std::copy(type.shape.begin(), type.shape.end(), result.shape);
  return result;
}

void GiveTypes(const Arguments& args, absl::Span<const tapeflow_type> types,
               tapeflow_type* room, size_t* count) {
  const size_t capacity = *args.NotNull(count, "the number of types");
  args.Array(room, capacity, "the array of types");
  *count = types.size();
  if (capacity < types.size()) {
    FailWith(ErrorCode::kOutOfRange, args.who(), "needs room for ",
             types.size(), " types, got ", capacity);
  }
  std::copy(types.begin(), types.end(), room);
}

}  // namespace tapeflow::internal::c

namespace tf = tapeflow;
namespace internal = tapeflow::internal;
namespace c = tapeflow::internal::c;

tapeflow_tensor* tapeflow_tensor_new(const tapeflow_context* context,
                                     tapeflow_dtype dtype, const int64_t* shape,
                                     size_t rank, const void* data,
                                     size_t bytes, tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    if (rank > tf::kMaxRank)
      internal::Fail(args.who(), "needs a rank from 0 to ", tf::kMaxRank,
                     ", got ", rank);
    const tf::TensorType type = {
        c::DTypeFromC(args.who(), dtype),
        internal::RequestedShape(args.who(), args.Array(shape, rank, "shape"))};
    c::CheckBytes(args.who(), type, bytes);
    // Kernels rely on a bool being 0 or 1, which C does not promise.
    const bool is_bool = type.dtype == tf::DType::kBool;
    const tf::Tensor copy =
        internal::CopyOf(is_bool ? tf::DType::kUInt8 : type.dtype,
                         bytes == 0 ? "" : args.NotNull(data, "data"),
                         type.shape.num_elements(), type.shape);
    return new tapeflow_tensor{
        context->Place(is_bool ? tf::Cast(copy, type.dtype) : copy)};
  });
}

tapeflow_tensor* tapeflow_tensor_share(const tapeflow_tensor* tensor,
                                       tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_tensor{args.NotNull(tensor, "tensor")->value};
  });
}

void tapeflow_tensor_delete(tapeflow_tensor* tensor) { delete tensor; }

tapeflow_code tapeflow_tensor_type(const tapeflow_tensor* tensor,
                                   tapeflow_type* type,
                                   tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    *args.NotNull(type, "type") =
        c::TypeToC(args.NotNull(tensor, "tensor")->value.type());
  });
}

tapeflow_code tapeflow_tensor_read(const tapeflow_tensor* tensor, void* data,
                                   size_t bytes, tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    const tf::Tensor value =
        internal::HostValue(args.NotNull(tensor, "tensor")->value, args.who());
    c::CheckBytes(args.who(), value.type(), bytes);
    if (bytes == 0) return;
    internal::ToMemory(value, args.NotNull(data, "data"));
  });
}

tapeflow_tensor* tapeflow_variable_new(const tapeflow_tensor* initial,
                                       tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_tensor{
        internal::NewVariable(args.NotNull(initial, "initial")->value)};
  });
}

tapeflow_code tapeflow_variable_assign(const tapeflow_tensor* variable,
                                       const tapeflow_tensor* value,
                                       tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tf::Assign(args.NotNull(variable, "variable")->value,
               args.NotNull(value, "value")->value);
  });
}

tapeflow_list::tapeflow_list(absl::Span<const tf::Tensor> tensors) {
  for (const tf::Tensor& tensor : tensors) entries.push_back({"", {tensor}});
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

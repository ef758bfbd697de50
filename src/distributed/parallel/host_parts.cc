#include "src/distributed/parallel/host_parts.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <type_traits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/placement.h"

namespace tapeflow::internal {
namespace {

void AppendHostParts(const char* who, const Tensor& tensor,
                     std::vector<Tensor>& parts) {
  AbstractDevice& device = DeviceOf(tensor);
  if (device.num_components() == 0)
    return parts.push_back(cpu::Dense(who, OnHost(tensor)));
  for (const Tensor& component : device.Unpack(tensor))
    AppendHostParts(who, component, parts);
}

Tensor PlaceNextParts(const Tensor*& next, const Tensor& like) {
  AbstractDevice& device = DeviceOf(like);
  if (device.num_components() == 0) return Transfer("CopyTo", *next++, device);
  std::vector<Tensor> components = device.Unpack(like);
  for (Tensor& component : components)
    component = PlaceNextParts(next, component);
  return device.Pack(Borrow(components));
}

// Partial sums of this many elements stay in the first level of cache.
constexpr int64_t kSumTile = 1024;

template <class T>
void AddTile(absl::Span<const char* const> terms, int64_t begin, int64_t end,
             bool mean, T* out) {
  const auto term = [&](size_t r) {
    return reinterpret_cast<const T*>(terms[r]);
  };
  std::transform(term(0) + begin, term(0) + end, term(1) + begin, out + begin,
                 std::plus<T>());
  for (size_t r = 2; r < terms.size(); ++r) {
    const T* next = term(r);
    for (int64_t i = begin; i < end; ++i) out[i] += next[i];
  }
  if (!mean) return;
  const auto count = static_cast<T>(terms.size());
  if (std::has_single_bit(terms.size())) {
    // The reciprocal is exact, and a product is several times faster.
    for (int64_t i = begin; i < end; ++i) out[i] *= 1 / count;
  } else {
    for (int64_t i = begin; i < end; ++i) out[i] /= count;
  }
}

template <class T>
void AddTiles(absl::Span<const char* const> terms, int64_t count, bool mean,
              char* out) {
  cpu::ParallelFor(count, cpu::kGrain, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += kSumTile) {
      AddTile(terms, begin, std::min(begin + kSumTile, end), mean,
              reinterpret_cast<T*>(out));
    }
  });
}

}  // namespace

std::vector<Tensor> HostParts(const char* who, Inputs tensors) {
  std::vector<Tensor> parts;
  for (const Tensor* tensor : tensors) AppendHostParts(who, *tensor, parts);
  return parts;
}

std::vector<Tensor> PlaceParts(absl::Span<const Tensor> parts, Inputs like) {
  const Tensor* next = parts.data();
  std::vector<Tensor> placed;
  for (const Tensor* tensor : like)
    placed.push_back(PlaceNextParts(next, *tensor));
  return placed;
}

std::string TypesOfParts(absl::Span<const Tensor> parts) {
  std::string types;
  for (const Tensor& part : parts)
    types += Text(types.empty() ? "" : ", ", part.type());
  return types;
}

void AddInOrder(DType dtype, absl::Span<const char* const> terms, int64_t count,
                bool mean, char* out) {
  VisitDType(dtype, [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      AddTiles<T>(terms, count, mean, out);
    } else if constexpr (!std::is_same_v<T, bool>) {
      // Integers wrap around.
      AddTiles<std::make_unsigned_t<T>>(terms, count, mean, out);
    }
  });
}

}  // namespace tapeflow::internal

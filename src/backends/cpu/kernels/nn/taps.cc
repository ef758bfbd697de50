// The three ops on taps. Each walks some points with a block of channels that
// stays in registers, and then does the same for the next block.

#include "src/ops/nn/taps.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::cpu {
namespace {

// Some points of one lane. The pointers are at the first of them.
template <class T>
struct TapRun {
  T* table;
  T* weights;
  T* result;
  const int32_t* places;
  int64_t count;
  int64_t taps;
  int64_t tap_stride;
  int64_t channels;
};

// Neighbouring channels, in vectors that every CPU has.
template <class T, int kBytes>
struct ChannelVector {
  using Type [[gnu::vector_size(kBytes)]] = T;
};

// A block is kCount values of type V, which is T or a vector of it. With kChain
// the products follow the zero rule.
template <TapPart kMade, class T, class V, int kCount, bool kChain = false>
[[gnu::noinline]] void WalkTaps(const TapRun<T>& given, int64_t channel) {
  // A local copy cannot alias the rows, so it stays in registers.
  const TapRun<T> run = given;
  constexpr int64_t kLanes = sizeof(V) / SizeOf(kDTypeOf<T>);
  const auto load = [](const T* row, int j) {
    V x;
    std::memcpy(&x, row + j * kLanes, sizeof(V));
    return x;
  };
  const auto store = [](V x, T* row, int j) {
    std::memcpy(row + j * kLanes, &x, sizeof(V));
  };
  const auto times = [](auto a, V b) -> V {
    if constexpr (kChain) return static_cast<T>(ChainProduct(a, b));
    return a * b;
  };
  for (int64_t i = 0; i < run.count; ++i) {
    T* const point = run.result + i * run.channels + channel;
    V block[kCount];
    for (int j = 0; j < kCount; ++j)
      block[j] = kMade == kTapResult ? V{} : load(point, j);
    for (int64_t k = 0, at = i; k < run.taps; ++k, at += run.tap_stride) {
      T* const row = run.table + run.places[at] * run.channels + channel;
      const T weight = run.weights[at];
      if constexpr (kMade == kTapWeights) {
        V products = times(block[0], load(row, 0));
        for (int j = 1; j < kCount; ++j) products += block[j] * load(row, j);
        T sum = weight;
        for (const T lane : std::bit_cast<std::array<T, kLanes>>(products))
          sum += lane;
        run.weights[at] = sum;
      } else if (weight != 0) {
        for (int j = 0; j < kCount; ++j) {
          if constexpr (kMade == kTapResult) {
            block[j] += times(weight, load(row, j));
          } else {
            store(load(row, j) + times(weight, block[j]), row, j);
          }
        }
      }
    }
    if constexpr (kMade == kTapResult) {
      for (int j = 0; j < kCount; ++j) store(block[j], point, j);
    }
  }
}

template <TapPart kMade, class T>
void WalkChannels(const TapRun<T>& run, bool chain) {
  using V = typename ChannelVector<T, 16>::Type;
  constexpr int64_t kLanes = 16 / sizeof(T);
  const int64_t end = run.channels;
  int64_t c = 0;
  for (; chain && c < end; ++c) WalkTaps<kMade, T, T, 1, true>(run, c);
  for (; c + 8 * kLanes <= end; c += 8 * kLanes)
    WalkTaps<kMade, T, V, 8>(run, c);
  for (; c + 2 * kLanes <= end; c += 2 * kLanes)
    WalkTaps<kMade, T, V, 2>(run, c);
  for (; c + kLanes <= end; c += kLanes) WalkTaps<kMade, T, V, 1>(run, c);
  for (; c + 3 <= end; c += 3) WalkTaps<kMade, T, T, 3>(run, c);
  for (; c < end; ++c) WalkTaps<kMade, T, T, 1>(run, c);
}

template <class T>
bool AreAllFinite(const Tensor& dense) {
  const T* const x = Data<T>(dense);
  int others = 0;
  for (int64_t i = 0, size = dense.size(); i < size; ++i)
    others |= std::abs(x[i]) <= std::numeric_limits<T>::max() ? 0 : 1;
  return others == 0;
}

void CheckTapPlaces(const char* op, const Tensor& places, int64_t size) {
  const auto end = static_cast<int32_t>(
      std::min<int64_t>(size, std::numeric_limits<int32_t>::max()));
  const int32_t* const place = Data<int32_t>(places);
  int outside = 0;
  for (int64_t i = 0, count = places.size(); i < count; ++i)
    outside |= (place[i] < 0 ? 1 : 0) | (place[i] >= end ? 1 : 0);
  if (outside != 0)
    FailWith(ErrorCode::kOutOfRange, op, "places must be from 0 to ", size - 1);
}

// The threads divide the index that no sum runs over: the lanes for a table,
// the points for weights, and both for a result.
template <class T>
void MakeTapPart(TapPart made, const std::array<Tensor, 3>& parts,
                 const Tensor& places, bool chain) {
  const Shape& shape = parts[kTapResult].shape();
  const int64_t lanes = shape[1];
  const int64_t points = shape[2];
  const int64_t channels = shape[3];
  const int64_t taps = places.shape()[1];
  const int64_t table_size = parts[kTapTable].shape()[2] * channels;
  // So many points keep their rows in the cache from one block to the next.
  const int64_t stretch = 2048 / channels + 1;
  const int64_t stretches = (points - 1) / stretch + 1;
  constexpr std::array kWalks = {WalkChannels<kTapTable, T>,
                                 WalkChannels<kTapWeights, T>,
                                 WalkChannels<kTapResult, T>};
  const auto walk = [&](int64_t lane, int64_t number) {
    const int64_t first = number * stretch;
    const int64_t at = lane / lanes * taps * points + first;
    kWalks[made](
        {Data<T>(parts[kTapTable]) + lane * table_size,
         Data<T>(parts[kTapWeights]) + at,
         Data<T>(parts[kTapResult]) + (lane * points + first) * channels,
         Data<int32_t>(places) + at, std::min(stretch, points - first), taps,
         points, channels},
        chain);
  };
  const int64_t all = shape[0] * lanes * stretches;
  int64_t summed = made == kTapTable ? stretches : 1;
  if (made == kTapWeights) {
    summed = lanes;
    FillWithZeros(parts[kTapWeights]);
  }
  const int64_t cost = summed * std::min(stretch, points) * channels;
  ParallelForEach(all / summed, kGrain / cost + 1, [&](int64_t task) {
    if (made == kTapTable)
      std::fill_n(Data<T>(parts[kTapTable]) + task * table_size, table_size, 0);
    for (int64_t i = 0; i < summed; ++i) {
      made == kTapTable ? walk(task, i)
                        : walk(task / stretches * summed + i, task % stretches);
    }
  });
}

void TapKernel(const OpCall& call) {
  const char* const op = call.op.name;
  const Tensor& out = AllocateOutput(call);
  const auto attributes = AttributesOf<TapAttributes>(call);
  const Tensor places = Dense(op, call.input(2));
  CheckTapPlaces(op, places, attributes.size);
  if (out.size() == 0 || call.input(0).size() == 0 || call.input(1).size() == 0)
    return FillWithZeros(out);
  const TapPart made = TapPartMadeBy(call.op);
  std::array<Tensor, 3> parts;
  parts[made] = out;
  for (const int i : {0, 1})
    parts[TapPartTaken(made, i)] = Dense(op, call.input(i));
  // The zero rule can change a sum only if a weight is not finite.
  VisitFloating(out.dtype(), [&]<class T>(T) {
    if (made == kTapWeights) MakeTapPart<T>(made, parts, places, false);
    const bool chain = attributes.chain && !AreAllFinite<T>(parts[kTapWeights]);
    if (made != kTapWeights || chain)
      MakeTapPart<T>(made, parts, places, chain);
  });
}

}  // namespace

void AddTapKernels(KernelRegistry& kernels) {
  for (const OpDef& op : kTapOps) kernels.Add(op, TapKernel);
}

}  // namespace tapeflow::internal::cpu

// Pooling, with a channel in each lane.

#include <array>
#include <cstdint>

#include "src/backends/cpu/simd/nn/pooling_kernels.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace {

// One vector of channels of one window. A `Side` other than 0 is the number of
// its rows and columns, so that the loops over them unroll.
template <class T, int Side, bool Ragged>
struct Window {
  using V = Vec<T>;

  // Calls `visit` with each place, in order, and its number.
  template <class Visit>
  [[gnu::always_inline]] void ForEach(Visit visit) const {
    V row_choice = first_choice;
    for (int64_t i = 0; i < (Side > 0 ? Side : run.rows); ++i) {
      V choice = row_choice;
      for (int64_t j = 0; j < (Side > 0 ? Side : run.columns); ++j) {
        T* place = image + i * run.row_stride + j * run.channels;
        __builtin_prefetch(place + run.lookahead);
        visit(place, choice);
        choice = choice + 1;
      }
      row_choice = row_choice + window_width;
    }
  }

  V Load(const T* from) const {
    return Ragged ? V::Load(from, lanes) : V::Load(from);
  }
  void Store(V x, T* to) const { Ragged ? x.Store(to, lanes) : x.Store(to); }
  void Write(V x, T* to) const { Store(run.accumulate ? Load(to) + x : x, to); }
  V Size() const { return V::Splat(static_cast<T>(run.rows * run.columns)); }

  const WindowRun& run;
  V first_choice;
  V window_width;
  T* image;
  T* pooled;
  int64_t index;  // The offset of `pooled`, which is that of its choices too.
  int lanes;

  V Choices() const {
    const T* choices = static_cast<const T*>(run.choices) + index;
    __builtin_prefetch(choices + run.choices_lookahead);
    return Load(choices);
  }
};

struct Max {
  template <class W>
  [[gnu::always_inline]] static void Run(const W& w) {
    auto best = w.Load(w.image);
    w.ForEach([&](auto* place, auto) { best = maximum(best, w.Load(place)); });
    w.Store(best, w.pooled);
  }
};

struct Choose {
  template <class W>
  [[gnu::always_inline]] static void Run(const W& w) {
    auto best = w.Load(w.image);
    auto chosen = w.first_choice;
    w.ForEach([&](auto* place, auto choice) {
      const auto entry = w.Load(place);
      const auto stays = entry <= best || isnan(best);
      best = Select(stays, best, entry);
      chosen = Select(stays, chosen, choice);
    });
    w.Store(chosen, w.pooled);
  }
};

struct Take {
  template <class W>
  [[gnu::always_inline]] static void Run(const W& w) {
    const auto chosen = w.Choices();
    typename W::V taken = 0.0;
    w.ForEach([&](auto* place, auto choice) {
      taken = Select(choice == chosen, w.Load(place), taken);
    });
    w.Store(taken, w.pooled);
  }
};

struct Average {
  template <class W>
  [[gnu::always_inline]] static void Run(const W& w) {
    typename W::V sum = 0.0;
    w.ForEach([&](auto* place, auto) { sum = sum + w.Load(place); });
    w.Store(sum / w.Size(), w.pooled);
  }
};

struct Put {
  template <class W>
  [[gnu::always_inline]] static void Run(const W& w) {
    const auto chosen = w.Choices();
    const auto value = w.Load(w.pooled);
    w.ForEach([&](auto* place, auto choice) {
      w.Write(Select(choice == chosen, value, 0.0), place);
    });
  }
};

// The transpose of Average: each place gets an equal part of the pooled value.
struct Unpool {
  template <class W>
  [[gnu::always_inline]] static void Run(const W& w) {
    const auto part = w.Load(w.pooled) / w.Size();
    w.ForEach([&](auto* place, auto) { w.Write(part, place); });
  }
};

template <class Op, class T, int Side>
[[gnu::noinline, gnu::flatten]] void RunWindows(const WindowRun& given) {
  // A local copy cannot alias the image, so it stays in registers.
  const WindowRun run = given;
  using V = Vec<T>;
  const V first_choice = V::Splat(static_cast<T>(run.first_choice));
  const V width = V::Splat(static_cast<T>(run.window_width));
  const int ragged = static_cast<int>(run.channels % V::kLanes);
  T* const pooled = static_cast<T*>(run.pooled);
  int64_t index = 0;
  for (int64_t window = 0; window < run.count; ++window) {
    T* image = static_cast<T*>(run.image) + window * run.window_stride;
    for (int64_t left = run.channels / V::kLanes; left > 0; --left) {
      Op::Run(Window<T, Side, false>{run, first_choice, width, image,
                                     pooled + index, index, V::kLanes});
      image += V::kLanes;
      index += V::kLanes;
    }
    if (ragged == 0) continue;
    Op::Run(Window<T, Side, true>{run, first_choice, width, image,
                                  pooled + index, index, ragged});
    index += ragged;
  }
}

template <class Op, class T>
void Loop(const WindowRun& run) {
  run.rows == 2 && run.columns == 2 ? RunWindows<Op, T, 2>(run)
                                    : RunWindows<Op, T, 0>(run);
}

template <class T>
constexpr std::array<PoolLoop, 6> kPoolLoops = {Loop<Max, T>,  Loop<Choose, T>,
                                                Loop<Take, T>, Loop<Average, T>,
                                                Loop<Put, T>,  Loop<Unpool, T>};

}  // namespace

const PoolingKernels& GetPoolingKernels() {
  static constexpr PoolingKernels kKernels = {
      {kPoolLoops<float>, kPoolLoops<double>}};
  return kKernels;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

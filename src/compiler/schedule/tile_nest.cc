#include "src/compiler/schedule/tile_nest.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <vector>

#include "src/ops/math/elementwise_def.h"

namespace tapeflow::internal {
namespace {

// Tiles along the vector loop are multiples of this many points.
constexpr int64_t kVectorTileUnit = 64;

class Tiler {
 public:
  Tiler(loops::Nest& nest, loops::Kernel& kernel)
      : nest_(nest), kernel_(kernel) {
    for (const int64_t extent : nest.extents) points_ *= extent;
    for (const loops::Instruction& each : nest.body) {
      cost_ += each.opcode == loops::Opcode::kApply ? loops::CostOf(*each.op)
               : each.access >= 0                   ? 1
                                                    : 0;
      if (each.opcode != loops::Opcode::kReduce) continue;
      loops::Access& access = nest.accesses[each.access];
      Reduction& reduction = reductions_[access.buffer];
      reduction.op = each.op;
      reduction.accesses.push_back(&access);
    }
  }

  loops::Stage Run(bool tiles, int64_t product_rows) && {
    if (product_rows > 0) {
      stage_.tile = product_rows;
    } else if (tiles) {
      ChooseTile();
    }
    const int64_t extent = nest_.extents[stage_.tile_loop];
    stage_.num_tiles = (extent - 1) / stage_.tile + 1;
    stage_.tile_cost = std::min(points_ / stage_.num_tiles, kHugeTile) * cost_;
    for (const auto& [buffer, reduction] : reductions_)
      AddTotal(buffer, reduction, tiles);
    return std::move(stage_);
  }

 private:
  // About this many terms of a float32 sum are added one after another.
  static constexpr int64_t kMaxTerms = 512;
  static constexpr int64_t kHugeTile = int64_t{1} << 30;

  // The instructions that reduce into one buffer, along the same loops.
  struct Reduction {
    bool IsAlong(int loop) const { return accesses[0]->strides[loop] == 0; }
    bool is_sum() const { return op == &DefOf<formula::Add>(); }

    const OpDef* op = nullptr;
    std::vector<loops::Access*> accesses;
  };

  // The loop along which a sum has the most terms for one accumulator, if they
  // are too many, and otherwise -1.
  int LongestSum() const {
    constexpr int64_t kAccumulators = 8;
    int longest = -1;
    int64_t most = kMaxTerms;
    for (const auto& [buffer, reduction] : reductions_) {
      for (int loop = 0; reduction.is_sum() && loop < nest_.depth(); ++loop) {
        const int64_t terms = nest_.extents[loop] /
                              (loop == nest_.vector_loop() ? kAccumulators : 1);
        if (!reduction.IsAlong(loop) || terms <= most) continue;
        longest = loop;
        most = terms;
      }
    }
    return longest;
  }

  // Whether each lane of some access is in a cache line of its own, which the
  // next row will want again.
  bool ReadsAcrossRows() const {
    constexpr int64_t kMinStride = 16;
    return nest_.depth() > 1 && nest_.extents.back() > 4 * kVectorTileUnit &&
           std::ranges::any_of(
               nest_.accesses, [&](const loops::Access& access) {
                 return std::abs(access.strides[nest_.vector_loop()]) >=
                        kMinStride;
               });
  }

  void ChooseTile() {
    constexpr int64_t kMinSharedExtent = 16;
    constexpr int64_t kSummedPoints = 2048;
    constexpr int64_t kTileCost = 1 << 16;
    // A tile does this many times the work of setting up its partial results.
    constexpr int64_t kMinVisits = 64;
    constexpr int64_t kMaxPartials = 1 << 22;
    constexpr int64_t kMinRow = 1024;

    int& loop = stage_.tile_loop = LongestSum();
    if (loop < 0 && ReadsAcrossRows()) {
      loop = nest_.vector_loop();
      stage_.tile = kVectorTileUnit;
      return;
    }
    if (loop < 0) {
      const Dims& extents = nest_.extents;
      loop = static_cast<int>(
          std::ranges::max_element(extents, {},
                                   [&](int64_t extent) {
                                     return std::min(extent, kMinSharedExtent);
                                   }) -
          extents.begin());
    }
    const int64_t extent = nest_.extents[loop];
    const int64_t slice = points_ / extent;
    int64_t partials = 0;
    bool sums = false;
    for (const auto& [buffer, reduction] : reductions_) {
      if (!reduction.IsAlong(loop)) continue;
      partials += kernel_.buffers[buffer].size / std::ssize(reduction.accesses);
      sums |= reduction.is_sum();
    }
    const int64_t points =
        sums ? kSummedPoints : std::max(2 * kSummedPoints, kTileCost / cost_);
    int64_t tile = std::max(
        {(points - 1) / slice + 1,
         std::min(kMinVisits * partials / slice, kMinVisits),
         std::min(extent / std::max<int64_t>(kMaxPartials / (partials + 1), 1),
                  2 * kMaxTerms)});
    if (loop == nest_.vector_loop()) {
      tile = (std::max(tile, kMinRow) - 1) / kVectorTileUnit * kVectorTileUnit +
             kVectorTileUnit;
    } else if (sums) {
      tile = std::min(tile, 2 * kMaxTerms);
    }
    stage_.tile = tile;
  }

  void AddTotal(int32_t buffer, const Reduction& reduction, bool tiles) {
    const loops::Buffer whole = kernel_.buffers[buffer];
    const bool is_by_tile =
        stage_.num_tiles > 1 && reduction.IsAlong(stage_.tile_loop);
    // An outer loop that would make the sum too long keeps its terms apart.
    int64_t rows = 1;
    int64_t terms = 1;
    if (stage_.tile_loop != nest_.vector_loop() &&
        reduction.IsAlong(stage_.tile_loop))
      terms = std::min(stage_.tile, nest_.extents[stage_.tile_loop]);
    for (int loop = nest_.depth() - 2; tiles && loop >= 0; --loop) {
      if (!reduction.is_sum() || loop == stage_.tile_loop ||
          !reduction.IsAlong(loop))
        continue;
      const int64_t extent = nest_.extents[loop];
      if (terms == 1 || terms * extent <= 8 * kMaxTerms) {
        terms *= extent;
        continue;
      }
      for (loops::Access* access : reduction.accesses)
        access->strides[loop] = rows * whole.size;
      rows *= extent;
    }
    if (!is_by_tile && rows == 1)
      return stage_.totals.push_back({buffer, reduction.op});
    const int32_t partial = kernel_.AddBuffer(
        {loops::Buffer::Kind::kScratch, whole.dtype,
         whole.size * rows * (is_by_tile ? stage_.num_tiles : 1)});
    for (loops::Access* access : reduction.accesses) access->buffer = partial;
    stage_.totals.push_back(
        {partial, reduction.op, buffer, is_by_tile ? rows : 0});
  }

  loops::Nest& nest_;
  loops::Kernel& kernel_;
  loops::Stage stage_;
  int64_t points_ = 1;
  int64_t cost_ = 1;  // Of a point.
  std::map<int32_t, Reduction> reductions_;
};

}  // namespace

loops::Stage TileNest(loops::Nest& nest, const CompilerTarget& target,
                      loops::Kernel& kernel, int64_t product_rows) {
  return Tiler(nest, kernel)
      .Run(target.loops != CompilerTarget::Loops::kAsWritten, product_rows);
}

}  // namespace tapeflow::internal

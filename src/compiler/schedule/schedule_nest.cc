#include "src/compiler/schedule/schedule_nest.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <utility>
#include <vector>

#include "src/compiler/loops/nest_writer.h"
#include "src/compiler/loops/unrolling.h"
#include "src/compiler/schedule/tile_nest.h"

namespace tapeflow::internal {
namespace {

using loops::Access;
using loops::Instruction;
using loops::Nest;
using loops::Opcode;

// The lanes of the machine code for `nest`, or 1 if it gets none.
int64_t MachineLanes(const Nest& nest, const CompilerTarget& target) {
  const std::optional<DType> dtype = OnlyFloatingDType(nest);
  return dtype && target.loops == CompilerTarget::Loops::kCompiled
             ? target.vector_bytes / SizeOf(*dtype)
             : 1;
}

// Makes `loop` the last.
void MoveInside(Nest& nest, int loop) {
  const auto rotate = [&](auto& by_loop) {
    std::rotate(by_loop.begin() + loop, by_loop.begin() + loop + 1,
                by_loop.begin() + nest.depth());
  };
  for (Access& access : nest.accesses) {
    rotate(access.strides);
    rotate(access.bounds);
  }
  rotate(nest.extents);
}

// Makes one loop of each two that walk every array as one would.
void CollapseLoops(Nest& nest) {
  for (int inner = nest.depth() - 1; inner > 0; --inner) {
    const int outer = inner - 1;
    if (!std::ranges::all_of(nest.accesses, [&](const Access& access) {
          return access.strides[outer] ==
                     access.strides[inner] * nest.extents[inner] &&
                 access.bounds[outer] == loops::Range() &&
                 access.bounds[inner] == loops::Range();
        }))
      continue;
    nest.extents[inner] *= nest.extents[outer];
    MoveInside(nest, outer);
    nest.extents.pop_back();
    for (Access& access : nest.accesses) access.strides[nest.depth()] = 0;
  }
}

// Whether the access jumps along `loop`, but comes back to each element so
// often that a copy in the order of that loop pays.
bool IsWorthPacking(const Nest& nest, const Access& access, int loop) {
  constexpr int64_t kMinVisits = 8;
  if (access.strides[loop] == 0 || access.strides[loop] == 1) return false;
  int64_t visits = 1;
  for (int other = 0; other < nest.depth(); ++other) {
    if (access.strides[other] == 0) visits *= nest.extents[other];
  }
  return visits >= kMinVisits;
}

double CostAlong(const Nest& nest, int loop, int64_t machine_lanes) {
  // Starting an instruction costs an interpreter as much as this many points.
  constexpr double kInterpretedLanes = 16;
  constexpr double kCostOfRow = 3;
  constexpr double kCostOfSumAcrossLanes = 8;
  constexpr int64_t kCacheLine = 64;
  const double lanes = machine_lanes > 1 ? static_cast<double>(machine_lanes)
                                         : kInterpretedLanes;
  const auto extent = static_cast<double>(nest.extents[loop]);
  const double vectors = std::ceil(extent / lanes);
  double row = kCostOfRow;
  for (const Instruction& each : nest.body) {
    if (each.opcode == Opcode::kApply) row += vectors * loops::CostOf(*each.op);
    if (each.access < 0) continue;
    const Access& access = nest.accesses[each.access];
    const int64_t stride = access.strides[loop];
    const double passes = each.opcode == Opcode::kReduce ? 2 : 1;
    if (stride == 0) {
      row += passes > 1 ? vectors + kCostOfSumAcrossLanes : 1;
    } else if (stride == 1 || IsWorthPacking(nest, access, loop)) {
      // The end of a row moves in pieces.
      row += passes * (vectors + (vectors * lanes > extent ? 2 : 0));
    } else {
      row += passes * extent *
             (std::abs(stride) * SizeOf(each.dtype) >= kCacheLine ? 3 : 1.5);
    }
  }
  for (int other = 0; other < nest.depth(); ++other) {
    if (other != loop) row *= static_cast<double>(nest.extents[other]);
  }
  return row;
}

// The cheapest loop to fill the lanes, and its cost.
std::pair<double, int> BestVectorLoop(const Nest& nest, int64_t lanes) {
  std::pair best(CostAlong(nest, nest.vector_loop(), lanes),
                 nest.vector_loop());
  for (int loop = 0; loop < nest.vector_loop(); ++loop) {
    const double cost = CostAlong(nest, loop, lanes);
    if (cost < best.first) best = {cost, loop};
  }
  return best;
}

// Points `access` at a new buffer that is dense in the nest's order. Gives the
// nest that fills that buffer, or for a reduction the one that empties it.
Nest Pack(const Nest& nest, const Instruction& user, Access& access,
          loops::Kernel& kernel) {
  Access packed;
  Dims extents = nest.extents;
  int64_t size = 1;
  for (int loop = nest.depth() - 1; loop >= 0; --loop) {
    if (access.strides[loop] == 0) extents[loop] = 1;
    if (access.strides[loop] != 0) packed.strides[loop] = size;
    size *= extents[loop];
  }
  packed.buffer =
      kernel.AddBuffer({loops::Buffer::Kind::kScratch, user.dtype, size});
  const Access original = std::exchange(access, packed);
  loops::NestWriter copy(extents);
  copy.Write(user.writes() ? original : packed,
             copy.Load(user.dtype, user.writes() ? packed : original));
  return std::move(copy).Finish();
}

// Cuts the nest wherever a bound lies, so that no point has to test one. Along
// the vector loop the cuts fall between vectors, and a vector that has a bound
// within it is a nest of its own. A nest with too many parts stays whole.
std::vector<Nest> SplitAtBounds(Nest nest, int64_t lanes) {
  constexpr int64_t kMaxParts = 200;
  constexpr int64_t kMaxInstructions = 100'000;
  loops::PerLoop<Dims> cuts;
  int64_t parts = 1;
  for (int loop = 0; loop < nest.depth(); ++loop) {
    const int64_t extent = nest.extents[loop];
    const int64_t unit = loop == nest.vector_loop() ? lanes : 1;
    cuts[loop] = {0, extent};
    for (const Access& access : nest.accesses) {
      for (const int64_t bound :
           {access.bounds[loop].begin, access.bounds[loop].end}) {
        if (bound <= 0 || bound >= extent) continue;
        cuts[loop].push_back(bound / unit * unit);
        cuts[loop].push_back(
            std::min((bound + unit - 1) / unit * unit, extent));
      }
    }
    std::ranges::sort(cuts[loop]);
    cuts[loop].erase(std::unique(cuts[loop].begin(), cuts[loop].end()),
                     cuts[loop].end());
    parts = std::min(parts * (std::ssize(cuts[loop]) - 1), kMaxParts + 1);
  }
  std::vector<Nest> nests;
  if (parts == 1 || parts > kMaxParts ||
      parts * std::ssize(nest.body) > kMaxInstructions) {
    nests.push_back(std::move(nest));
    return nests;
  }
  for (int64_t part = 0; part < parts; ++part) {
    loops::PerLoop<int64_t> corner = {};
    Dims extents = nest.extents;
    int64_t rest = part;
    for (int loop = nest.depth() - 1; loop >= 0; --loop) {
      const int64_t count = std::ssize(cuts[loop]) - 1;
      corner[loop] = cuts[loop][rest % count];
      extents[loop] = cuts[loop][rest % count + 1] - corner[loop];
      rest /= count;
    }
    nests.push_back(PartOf(nest, corner, extents));
  }
  // Long rows stream from memory, and bring the edges into the cache with them.
  std::ranges::sort(nests, std::greater(),
                    [](const Nest& part) { return part.extents.back(); });
  return nests;
}

void AddStage(Nest nest, const CompilerTarget& target, loops::Kernel& kernel,
              int64_t product_rows = 0) {
  loops::Stage stage = TileNest(nest, target, kernel, product_rows);
  const int64_t lanes = MachineLanes(nest, target);
  stage.nests = SplitAtBounds(std::move(nest), lanes);
  kernel.stages.push_back(std::move(stage));
}

}  // namespace

double LeastCost(const Nest& nest, const CompilerTarget& target) {
  Nest collapsed = nest;
  CollapseLoops(collapsed);
  return BestVectorLoop(collapsed, MachineLanes(nest, target)).first;
}

bool FillsVectors(const Nest& nest) {
  Nest collapsed = nest;
  CollapseLoops(collapsed);
  return collapsed.depth() == 1 &&
         collapsed.extents[0] > loops::Unrolling::kMaxShort &&
         std::ranges::all_of(collapsed.accesses, [](const Access& access) {
           return access.strides[0] == 0 || access.strides[0] == 1;
         });
}

void ScheduleNest(Nest nest, const CompilerTarget& target,
                  loops::Kernel& kernel, int64_t product_rows) {
  if (product_rows > 0)
    return AddStage(std::move(nest), target, kernel, product_rows);
  CollapseLoops(nest);
  if (target.loops == CompilerTarget::Loops::kAsWritten)
    return AddStage(std::move(nest), target, kernel);
  if (nest.depth() > 1)
    MoveInside(nest, BestVectorLoop(nest, MachineLanes(nest, target)).second);
  std::vector<Nest> after;
  for (const Instruction& each : nest.body) {
    if (each.access < 0 ||
        !IsWorthPacking(nest, nest.accesses[each.access], nest.vector_loop()))
      continue;
    Nest copy = Pack(nest, each, nest.accesses[each.access], kernel);
    each.writes() ? after.push_back(std::move(copy))
                  : AddStage(std::move(copy), target, kernel);
  }
  AddStage(std::move(nest), target, kernel);
  for (Nest& copy : after) AddStage(std::move(copy), target, kernel);
}

}  // namespace tapeflow::internal

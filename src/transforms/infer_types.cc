// Shape rules carry kUnknownDim through the ops, but C++ that computes with a
// size takes it for -1. Traces at real sizes are right, but there are only so
// many of them. So the answer is what both kinds of trace agree on.

#include "tapeflow/transforms/infer_types.h"

#include <algorithm>
#include <ctime>
#include <exception>
#include <limits>
#include <map>
#include <optional>
#include <ostream>
#include <utility>

#include "src/core/fail.h"
#include "src/graph/tracer.h"

namespace tapeflow {
namespace internal {
namespace {

using Specs = std::vector<TensorSpec>;
using Integers = std::vector<int64_t>;
using Body = absl::FunctionRef<std::vector<Tensor>(const std::vector<Tensor>&)>;

// How far a trial got: the number of ops before its error, or else this.
constexpr int64_t kAccepted = std::numeric_limits<int64_t>::max();
// Tracing computes constants, so the unknown sizes of one input may multiply to
// no more than this.
constexpr int64_t kMaxTrialElements = int64_t{1} << 18;
// Trials go on up to this for a function whose tracing stays cheap.
constexpr int64_t kMaxLargeTrialElements = int64_t{1} << 30;

// Tries values for a few unknown numbers, and each choice only once.
class Search {
 public:
  using Trial = absl::FunctionRef<int64_t(const Integers&)>;

  // `usual` values are always tried, the likeliest first. `rare` ones are for
  // an unknown that the function is particular about.
  Search(size_t count, Integers usual, Integers rare, Trial trial)
      : count_(count),
        usual_(std::move(usual)),
        rare_(std::move(rare)),
        trial_(trial) {}

  // Finds a choice that is accepted, and varies each unknown from there.
  void Run() {
    for (const int64_t value : usual_) Try(Integers(count_, value));
    for (const int64_t value : rare_) {
      if (!accepted_) Try(Integers(count_, value));
    }
    // From several starts, so that unknowns that are tied vary together.
    for (size_t i = 0; i < kLikely; ++i) Climb(Integers(count_, usual_[i]));
    if (count_ <= kMaxGridUnknowns) TryGrid({});
    if (!accepted_) return;
    for (size_t i = 0; i < count_; ++i) {
      if (CountAccepted(i, usual_) < 2) CountAccepted(i, rare_);
    }
  }

  // Null if no choice was accepted.
  const std::optional<Integers>& accepted() const { return accepted_; }

  // The unknowns that have more than one value among the accepted choices.
  std::vector<size_t> FreeUnknowns() const {
    std::vector<size_t> free;
    for (size_t i = 0; accepted_ && i < count_; ++i) {
      if (std::ranges::any_of(progress_, [&](const auto& tried) {
            return tried.second == kAccepted &&
                   tried.first[i] != (*accepted_)[i];
          }))
        free.push_back(i);
    }
    return free;
  }

 private:
  static constexpr size_t kLikely = 5;
  static constexpr size_t kMaxGridUnknowns = 3;

  int64_t Try(const Integers& choice) {
    const auto [entry, is_new] = progress_.try_emplace(choice);
    if (is_new) entry->second = trial_(choice);
    if (entry->second == kAccepted && !accepted_) accepted_ = choice;
    return entry->second;
  }

  // Changes one unknown at a time, for as long as the function gets further.
  void Climb(Integers best) {
    for (Integers before; before != best && Try(best) != kAccepted;) {
      before = best;
      for (size_t i = 0; i < count_; ++i) {
        for (const Integers* values : {&usual_, &rare_}) {
          for (const int64_t value : *values) {
            Integers choice = best;
            choice[i] = value;
            if (Try(best) != kAccepted && Try(choice) > Try(best))
              best = choice;
          }
        }
      }
    }
  }

  void TryGrid(Integers prefix) {
    if (prefix.size() == count_) return static_cast<void>(Try(prefix));
    prefix.emplace_back();
    for (size_t i = 0; i < kLikely && !accepted_; ++i) {
      prefix.back() = usual_[i];
      TryGrid(prefix);
    }
  }

  int CountAccepted(size_t unknown, const Integers& values) {
    Integers choice = accepted_.value_or(Integers());
    int count = 0;
    for (const int64_t value : values) {
      choice[unknown] = value;
      if (Try(choice) == kAccepted && value != 0) ++count;
    }
    return count;
  }

  size_t count_;
  Integers usual_, rare_;
  Trial trial_;
  std::map<Integers, int64_t> progress_;
  std::optional<Integers> accepted_;
};

bool DifferOnlyInShapes(const Specs& a, const Specs& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const TensorSpec& x, const TensorSpec& y) {
                      return x.dtype == y.dtype;
                    });
}

// Leaves in `joined` only what also holds of `other`.
void JoinSpecs(std::optional<Specs>& joined, const Specs& other) {
  if (!joined) joined = other;
  if (!DifferOnlyInShapes(*joined, other)) {
    Fail("InferTypes",
         "the number of outputs, or their dtypes, depend on a size or rank "
         "that is unknown; give it");
  }
  for (size_t i = 0; i < other.size(); ++i) {
    TensorSpec& spec = (*joined)[i];
    if (!spec.rank_known || !other[i].rank_known ||
        spec.shape.size() != other[i].shape.size()) {
      spec = TensorSpec::OfUnknownRank(spec.dtype);
      continue;
    }
    Dims dims(spec.shape.begin(), spec.shape.end());
    for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      if (dims[axis] != other[i].shape[axis]) dims[axis] = kUnknownDim;
    }
    spec.shape = Shape(dims);
  }
}

// A trace that may have ended early.
struct Attempt {
  Attempt(Body f, const Specs& inputs) {
    std::vector<Graph::Value> values;
    for (const TensorSpec& spec : inputs)
      values.push_back({{spec.dtype, spec.shape}, spec.is_variable});
    graph = TraceGraph(values, [&](absl::Span<const Tensor> arguments) {
      try {
        return f({arguments.begin(), arguments.end()});
      } catch (const std::exception&) {
        error = std::current_exception();
        return std::vector<Tensor>();
      }
    });
    for (const ValueId id : graph.outputs) {
      const TensorType& type = graph.values[id].type;
      outputs.push_back({type.dtype, type.shape});
    }
  }

  Graph graph;
  std::exception_ptr error;
  Specs outputs;
};

// The sizes that a function may insist on, such as those of its weights, and
// their doubles, which tell a size that is fixed from one that is a multiple.
Integers SizesIn(const Graph& graph) {
  constexpr int64_t kMaxWholeSize = 1024;
  Integers sizes = {4, 6, 7, 8, 9, 10};
  for (const Graph::Value& value : graph.values) {
    const Shape& shape = value.type.shape;
    sizes.insert(sizes.end(), shape.begin(), shape.end());
    if (shape.num_elements() <= kMaxWholeSize)
      sizes.push_back(shape.num_elements());
  }
  std::erase_if(
      sizes, [](int64_t size) { return size < 1 || size > kMaxTrialElements; });
  for (const int64_t size : Integers(sizes)) sizes.push_back(2 * size);
  std::sort(sizes.begin(), sizes.end());
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

// `specs` with `sizes` for the unknown ones, unless an input gets too large.
std::optional<Specs> WithSizes(Specs specs, const Integers& sizes,
                               int64_t max_elements) {
  auto next = sizes.begin();
  for (TensorSpec& spec : specs) {
    Dims dims(spec.shape.begin(), spec.shape.end());
    int64_t product = 1;
    for (int64_t& dim : dims) {
      if (dim != kUnknownDim) continue;
      dim = *next++;
      if (dim > max_elements / product) return std::nullopt;
      product *= std::max<int64_t>(dim, 1);
    }
    spec.shape = Shape(dims, "InferTypes");
  }
  return specs;
}

bool HasEmptyValue(const Graph& graph) {
  return std::any_of(graph.values.begin(), graph.values.end(),
                     [](const Graph::Value& value) {
                       return value.type.shape.num_elements() == 0;
                     });
}

// The processor time that this thread spends on `work`.
double SecondsFor(absl::FunctionRef<void()> work) {
  const auto now = [] {
    timespec time = {};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) +
           1e-9 * static_cast<double>(time.tv_nsec);
  };
  const double start = now();
  work();
  return now() - start;
}

// C++ may branch on a size being large, so the unknowns at `growing` are made
// eight times larger again and again. Tracing usually costs the same at every
// size. Where the function loops over a size or computes constants of it, the
// trials stop as soon as that shows, before time or memory run out.
void TryLargeSizes(Body f, const Specs& inputs, Integers sizes,
                   absl::Span<const size_t> growing,
                   std::optional<Specs>& found) {
  constexpr double kNegligibleSeconds = 2e-3;
  std::optional<double> allowed;
  while (true) {
    for (const size_t i : growing)
      sizes[i] = 8 * std::max<int64_t>(sizes[i], 1);
    const std::optional<Specs> sized =
        WithSizes(inputs, sizes, kMaxLargeTrialElements);
    if (!sized) return;
    const auto trial = [&] {
      const Attempt attempt(f, *sized);
      if (!attempt.error) JoinSpecs(found, attempt.outputs);
    };
    const double seconds = SecondsFor(trial);
    if (!allowed) allowed = 3 * seconds + kNegligibleSeconds;
    // A slow trial is repeated, since a page fault or a first use can slow any
    // one.
    if (seconds > *allowed && SecondsFor(trial) > *allowed) return;
  }
}

class Inference {
 public:
  explicit Inference(Body f) : f_(f) {}

  // Takes in what the function gives for `inputs`, whose ranks are known.
  int64_t Add(const Specs& inputs) {
    const Attempt symbolic(f_, inputs);
    size_t count = 0;
    for (const TensorSpec& spec : inputs)
      count += std::count(spec.shape.begin(), spec.shape.end(), kUnknownDim);
    if (count == 0) {
      if (symbolic.error) return NoteFailure(symbolic);
      JoinSpecs(joined_, symbolic.outputs);
      return kAccepted;
    }

    std::optional<Specs> found;
    int64_t furthest = 0;
    // A slice past the end is empty at every size that is too small, and so
    // seems not to depend on the size. Only trials with nothing empty show
    // that.
    int full_trials = 0;
    const auto trial = [&](const Integers& sizes) -> int64_t {
      const std::optional<Specs> sized =
          WithSizes(inputs, sizes, kMaxTrialElements);
      if (!sized) return -1;
      const Attempt attempt(f_, *sized);
      if (attempt.error) {
        furthest = std::max(furthest, std::ssize(attempt.graph.nodes));
        return NoteFailure(attempt);
      }
      JoinSpecs(found, attempt.outputs);
      if (!HasEmptyValue(attempt.graph)) ++full_trials;
      return kAccepted;
    };
    Search search(count, {12, 3, 2, 5, 1, 60, 0}, SizesIn(symbolic.graph),
                  trial);
    search.Run();
    // Each free size grows alone, and then all together, in case they are tied.
    const std::vector<size_t> free = search.FreeUnknowns();
    for (const size_t unknown : free)
      TryLargeSizes(f_, inputs, *search.accepted(), {unknown}, found);
    if (free.size() > 1)
      TryLargeSizes(f_, inputs, *search.accepted(), free, found);

    if (!found && symbolic.error) return furthest;
    const bool confirmed = found && !symbolic.error &&
                           DifferOnlyInShapes(*found, symbolic.outputs);
    if (confirmed) JoinSpecs(found, symbolic.outputs);
    Specs outputs = found.value_or(symbolic.outputs);
    if (full_trials < 2 && (!confirmed || HasEmptyValue(symbolic.graph))) {
      for (TensorSpec& spec : outputs)
        spec.shape = Shape(Dims(spec.shape.size(), kUnknownDim));
    }
    JoinSpecs(joined_, outputs);
    return kAccepted;
  }

  // Whether no other rank can change the result.
  bool Settled() const {
    return joined_ &&
           std::none_of(joined_->begin(), joined_->end(),
                        [](const TensorSpec& spec) { return spec.rank_known; });
  }

  Specs Result() const {
    if (joined_) return *joined_;
    if (error_) std::rethrow_exception(error_);
    FailWith(ErrorCode::kInternal, "InferTypes", "made no trial");
  }

 private:
  // The error to report is that of the trial that got furthest.
  int64_t NoteFailure(const Attempt& attempt) {
    const int64_t progress = std::ssize(attempt.graph.nodes);
    if (progress > error_progress_) {
      error_progress_ = progress;
      error_ = attempt.error;
    }
    return progress;
  }

  Body f_;
  std::optional<Specs> joined_;
  std::exception_ptr error_;
  int64_t error_progress_ = -1;
};

}  // namespace

Specs InferFlatTypes(Body f, absl::Span<const TensorSpec> inputs) {
  size_t count = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = inputs[i];
    if (!IsValid(spec.dtype))
      Fail("InferTypes", "input ", i, " has an invalid dtype");
    if (spec.rank_known) continue;
    if (!spec.shape.empty()) {
      Fail("InferTypes", "input ", i,
           " has an unknown rank, so its shape must ", "be empty, got ",
           spec.shape);
    }
    ++count;
  }
  Inference inference(f);
  const auto trial = [&](const Integers& ranks) {
    if (inference.Settled()) return kAccepted;
    Specs ranked(inputs.begin(), inputs.end());
    auto next = ranks.begin();
    for (TensorSpec& spec : ranked) {
      if (!spec.rank_known) spec.shape = Shape(Dims(*next++, kUnknownDim));
    }
    return inference.Add(ranked);
  };
  Integers ranks = {2, 1, 0};
  while (std::ssize(ranks) <= kMaxRank) ranks.push_back(std::ssize(ranks));
  Search(count, ranks, {}, trial).Run();
  return inference.Result();
}

}  // namespace internal

std::ostream& operator<<(std::ostream& out, const TensorSpec& spec) {
  out << (spec.is_variable ? "variable " : "") << spec.dtype;
  return spec.rank_known ? out << spec.shape : out << "[...]";
}

}  // namespace tapeflow

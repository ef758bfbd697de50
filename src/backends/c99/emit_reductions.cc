// The ops that work along axes: reductions, softmax, running sums and sorting.

#include "src/backends/c99/emit.h"
#include "src/backends/c99/syntax.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/softmax.h"
#include "tapeflow/ops/sort.h"
#include "tapeflow/ops/statistics.h"

namespace tapeflow::internal::c99 {
namespace {

using Term = absl::FunctionRef<std::string(const std::string& element)>;

std::string Itself(const std::string& element) { return element; }

// Declares `sum`, and leaves in sum[0] the total of the terms of `x`. Narrow
// integers are added in int64.
void DeclareSum(Writer& out, const View& x, Term term) {
  const DType dtype = AccumulatedDType(x.dtype);
  out.Line(TypeName(dtype), " sum[2] = {0, 0};");
  out.ForEach(x.shape, [&](const Index& at) {
    out.Line(out.Call("Accumulate", dtype, {"sum", term(x.At(at))}), ";");
  });
}

// Declares `folded`, the result of an elementwise op over the terms of `x`, in
// the dtype of the site's output.
void DeclareFold(const Site& site, const View& x, const char* op,
                 const std::string& initial, Term term) {
  Writer& out = site.out;
  const DType dtype = site.types[0].dtype;
  out.Line(TypeName(dtype), " folded = ", initial, ";");
  out.ForEach(x.shape, [&](const Index& at) {
    out.Line("folded = ", out.Call(op, dtype, {"folded", term(x.At(at))}), ";");
  });
}

// Reduces along the op's axes, or along the last axis if it names none.
// `reduce` writes statements for the elements of one result, and gives its
// value.
Views Reduce(const Site& site,
             absl::FunctionRef<std::string(const View&)> reduce) {
  const Dims axes = site.node.op->reduction
                        ? DimsOf(AttributesOf<ReduceAttributes>(site.node).axes)
                        : Dims{site.inputs[0].rank() - 1};
  const View x = site.inputs[0].WithLast(axes);
  const View y = site.AllocateOutput();
  const View kept =
      *y.Reshaped(Dims(x.shape.begin(), x.shape.end() - axes.size()));
  site.out.ForEachInScope(kept.shape, [&](const Index& at) {
    const std::string value = reduce(x.Within(at));
    site.out.Line(kept.At(at), " = ", value, ";");
  });
  return {y};
}

Views EmitSum(const Site& site) {
  return Reduce(site, [&](const View& x) {
    DeclareSum(site.out, x, Itself);
    return "sum[0]";
  });
}

Views EmitProd(const Site& site) {
  return Reduce(site, [&](const View& x) {
    DeclareFold(site, x, "Mul", "1", Itself);
    return "folded";
  });
}

Views EmitExtremum(const Site& site) {
  return Reduce(site, [&](const View& x) {
    const char* op = site.node.op == &kMax ? "Maximum" : "Minimum";
    DeclareFold(site, x, op, x.At({}), Itself);
    return "folded";
  });
}

Views EmitPosition(const Site& site) {
  Writer& out = site.out;
  const char* beats = site.node.op == &kArgMax ? "BeatsMax" : "BeatsMin";
  return Reduce(site, [&](const View& x) {
    out.Line("long best = 0;");
    out.ForEach(x.shape, [&](const Index& at) {
      out.Line("if (", out.Call(beats, x.dtype, {x.At(at), x.At({"best"})}),
               ") best = ", at[0], ";");
    });
    return "best";
  });
}

// The squares are of the ratios to the largest element, so they stay in range.
Views EmitNorm(const Site& site) {
  Writer& out = site.out;
  return Reduce(site, [&](const View& x) {
    DeclareFold(site, x, "Maximum", "0", [&](const std::string& element) {
      return out.Call("Abs", x.dtype, {element});
    });
    DeclareSum(out, x, [&](const std::string& element) {
      return out.Call("Square", x.dtype, {element + " / folded"});
    });
    return "folded > 0 && isfinite(folded) ? folded * " +
           out.Call("Sqrt", x.dtype, {"sum[0]"}) + " : folded";
  });
}

// Declares `folded`, the maximum m of `x`, and `weight`, Σ exp(x - m). That is
// under 1 only if all are -∞, where 1 gives the right results.
void DeclareWeight(const Site& site, const View& x) {
  Writer& out = site.out;
  DeclareFold(site, x, "Maximum", "-INFINITY", Itself);
  DeclareSum(out, x, [&](const std::string& element) {
    return out.Call("Exp", x.dtype,
                    {out.Call("Below", x.dtype, {element, "folded"})});
  });
  out.Line(TypeName(x.dtype), " weight = sum[0] < 1 ? 1 : sum[0];");
}

Views EmitLogSumExp(const Site& site) {
  return Reduce(site, [&](const View& x) {
    DeclareWeight(site, x);
    return "folded + " + site.out.Call("Log", x.dtype, {"weight"});
  });
}

absl::Span<const int64_t> AllButLastAxis(const View& x) {
  return {x.shape.data(), x.shape.size() - 1};
}

Views EmitSoftmax(const Site& site) {
  Writer& out = site.out;
  const bool is_log = site.node.op == &kLogSoftmax;
  const View y = site.AllocateOutput();
  out.ForEachInScope(AllButLastAxis(y), [&](const Index& row) {
    const View x = site.inputs[0].Within(row);
    DeclareWeight(site, x);
    if (is_log)
      out.Line("weight = ", out.Call("Log", x.dtype, {"weight"}), ";");
    out.Map(y.Within(row), {x}, [&](const Writer::Expressions& element) {
      const std::string below =
          out.Call("Below", x.dtype, {element[0], "folded"});
      return is_log ? below + " - weight"
                    : out.Call("Exp", x.dtype, {below}) + " / weight";
    });
  });
  return {y};
}

// float32 is carried in float64, as it is in eager mode.
Views EmitRunning(const Site& site) {
  Writer& out = site.out;
  const auto along = [&](const View& view) {
    const auto [axis, reverse] = AttributesOf<CumulativeAttributes>(site.node);
    return view.Reversed(axis, reverse).WithLast({axis});
  };
  const bool is_product = site.node.op == &kCumProd;
  const View y = site.AllocateOutput();
  const View rows = along(y);
  const DType wide = IsFloating(y.dtype) ? DType::kFloat64 : y.dtype;
  out.ForEachInScope(AllButLastAxis(rows), [&](const Index& row) {
    out.Line(TypeName(wide), " carry = ", is_product ? "1" : "0", ";");
    out.ForEach({rows.shape.back()}, [&](const Index& step) {
      const Index at = Join(row, step);
      std::string carry = "carry";
      if (site.node.op == &kLinearRecurrence)
        carry =
            out.Call("ChainMul", wide, {along(site.inputs[1]).At(at), carry});
      out.Line("carry = ",
               out.Call(is_product ? "Mul" : "Add", wide,
                        {carry, along(site.inputs[0]).At(at)}),
               ";");
      out.Line(rows.At(at), " = (", TypeName(y.dtype), ")carry;");
    });
  });
  return {y};
}

// Shell's sort, which needs neither recursion nor more memory. Ties go by
// position, which makes the order stable.
Views EmitArgSort(const Site& site) {
  Writer& out = site.out;
  const int64_t size = site.inputs[0].shape.back();
  const View y = site.AllocateOutput();
  const View order = out.Allocate({DType::kInt64, {size}});
  const auto sort = AttributesOf<ArgSortAttributes>(site.node);
  int64_t first_gap = 1;
  while (first_gap < size / 3) first_gap = 3 * first_gap + 1;

  out.ForEach(AllButLastAxis(y), [&](const Index& row) {
    const View x = site.inputs[0].Within(row);
    const auto sink = [&] {
      out.Line("const long a = (long)", order.At({"(k - gap)"}), ";");
      out.Line("const long b = (long)", order.At({"k"}), ";");
      out.Line("const int side = ",
               out.Call("Order", x.dtype,
                        {x.At({"a"}), x.At({"b"}), sort.descending ? "-1" : "1",
                         sort.nan_first ? "-1" : "1"}),
               ";");
      out.Line("if (side < 0 || (side == 0 && a < b)) break;");
      out.Line(order.At({"(k - gap)"}), " = b;");
      out.Line(order.At({"k"}), " = a;");
    };
    out.ForEach({size}, [&](const Index& at) {
      out.Line(order.At(at), " = ", at[0], ";");
    });
    out.Block(
        absl::StrCat("for (long gap = ", first_gap, "; gap > 0; gap /= 3)"),
        [&] {
          out.Block(
              absl::StrCat("for (long j = gap; j < ", size, "; ++j)"),
              [&] { out.Block("for (long k = j; k >= gap; k -= gap)", sink); });
        });
    out.Copy(y.Within(row), order.Sliced(0, 0, 1, y.shape.back()));
  });
  return {y};
}

// A bisection for each value, once the rows are known to ascend.
Views EmitSearchSorted(const Site& site) {
  Writer& out = site.out;
  const View& sorted = site.inputs[0];
  const int64_t size = sorted.shape.back();
  if (size == 0) return {View::Filled("0", site.types[0])};
  const auto order = [&](const std::string& a, const std::string& b) {
    return out.Call("Order", sorted.dtype, {a, b, "1", "1"});
  };
  if (size > 1) {
    const View earlier = sorted.Sliced(sorted.rank() - 1, 0, 1, size - 1);
    const View later = sorted.Sliced(sorted.rank() - 1, 1, 1, size - 1);
    out.ForEach(earlier.shape, [&](const Index& at) {
      out.ReturnIf(order(earlier.At(at), later.At(at)) + " > 0", "bad_value");
    });
  }
  const View y = site.AllocateOutput();
  Dims all_rows = y.shape.empty() ? Dims{1} : y.shape;
  all_rows.back() = size;
  const View rows = sorted.BroadcastTo(all_rows);
  const View values = site.inputs[1].BroadcastTo(y.shape);
  const bool right = AttributesOf<SearchOptions>(site.node).right;
  out.ForEachInScope(y.shape, [&](const Index& at) {
    Index middle = at.empty() ? Index(1) : at;
    middle.back() = "middle";
    out.Line("long low = 0, high = ", size, ";");
    out.Block("while (low < high)", [&] {
      out.Line("const long middle = low + (high - low) / 2;");
      out.Line("const int is_before = ", order(rows.At(middle), values.At(at)),
               right ? " <= 0;" : " < 0;");
      out.Line("low = is_before ? middle + 1 : low;");
      out.Line("high = is_before ? high : middle;");
    });
    out.Line(y.At(at), " = low;");
  });
  return {y};
}

}  // namespace

void AddReductionEmitters(Emitters& emitters) {
  emitters.insert({{&kSum, EmitSum},
                   {&kProd, EmitProd},
                   {&kMax, EmitExtremum},
                   {&kMin, EmitExtremum},
                   {&kArgMax, EmitPosition},
                   {&kArgMin, EmitPosition},
                   {&kNorm, EmitNorm},
                   {&kLogSumExp, EmitLogSumExp},
                   {&kSoftmax, EmitSoftmax},
                   {&kLogSoftmax, EmitSoftmax},
                   {&kCumSum, EmitRunning},
                   {&kCumProd, EmitRunning},
                   {&kLinearRecurrence, EmitRunning},
                   {&kArgSort, EmitArgSort},
                   {&kSearchSorted, EmitSearchSorted}});
}

}  // namespace tapeflow::internal::c99

// Matrix products and the ops that rest on triangular factors. A
// factorisation works on a float64 copy.

#include "src/backends/c99/emit.h"
#include "src/backends/c99/syntax.h"
#include "src/ops/linalg/factor_ops.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/ops/matmul.h"

namespace tapeflow::internal::c99 {
namespace {

// The rounding of a sum of more terms than this is compensated.
constexpr int64_t kLongestPlainSum = 256;
constexpr DType kWide = DType::kFloat64;

Dims BatchOf(const View& x) { return {x.shape.begin(), x.shape.end() - 2}; }

template <bool kZeroRule>
Views EmitMatMul(const Site& site) {
  Writer& out = site.out;
  const View y = site.AllocateOutput();
  const auto options = AttributesOf<MatMulOptions>(site.node);
  const View a = site.inputs[0].MatrixTransposed(options.transpose_a);
  const View b = site.inputs[1].MatrixTransposed(!options.transpose_b);
  const int64_t length = a.shape.back();
  // The rows of both operands, for each element of the result.
  const auto rows_of = [&](const View& x, int64_t repeated_from_end) {
    View rows = x;
    rows.shape.insert(rows.shape.end() - repeated_from_end, 1);
    rows.strides.insert(rows.strides.end() - repeated_from_end, 0);
    Dims shape = y.shape;
    shape.push_back(length);
    return rows.BroadcastTo(shape);
  };
  const View left = rows_of(a, 1);
  const View right = rows_of(b, 2);

  out.ForEachInScope(y.shape, [&](const Index& at) {
    const auto add_terms = [&](const char* product) {
      out.ForEach({length}, [&](const Index& k) {
        const std::string term = out.Call(
            product, y.dtype, {left.At(Join(at, k)), right.At(Join(at, k))});
        if (length > kLongestPlainSum) {
          out.Line(out.Call("Accumulate", y.dtype, {"sum", term}), ";");
        } else {
          out.Line("sum[0] = ", out.Call("Add", y.dtype, {"sum[0]", term}),
                   ";");
        }
      });
    };
    out.Line(TypeName(y.dtype), " sum[2] = {0, 0};");
    add_terms("Mul");
    // A zero that met an ∞ or a NaN left a NaN, so no other sum can be wrong.
    if (kZeroRule && IsFloating(y.dtype)) {
      out.Block("if (isnan(sum[0]))", [&] {
        out.Line("sum[0] = sum[1] = 0;");
        add_terms("ChainMul");
      });
    }
    out.Line(y.At(at), " = sum[0];");
  });
  return {y};
}

View WideCopy(Writer& out, const View& matrix) {
  View copy = out.Allocate({kWide, Shape(matrix.shape)});
  out.Copy(copy, matrix);
  return copy;
}

std::string SizeOfAxis(const View& x, int64_t axis) {
  return absl::StrCat(x.shape[axis]);
}

// The zero rule: a column of zeros in `b` gives zeros in `x`.
void KeepZeroColumns(Writer& out, const View& b, const View& x) {
  out.ForEachInScope({b.shape[1]}, [&](const Index& column) {
    out.Line("int is_zero = 1;");
    out.ForEach({b.shape[0]}, [&](const Index& row) {
      out.Line("is_zero &= ", b.At(Join(row, column)), " == 0;");
    });
    out.Block("if (is_zero)", [&] {
      out.Copy(x.MatrixTransposed(true).Within(column),
               View::Filled("0", {x.dtype, {}}));
    });
  });
}

template <bool kTriangular>
Views EmitSolve(const Site& site) {
  Writer& out = site.out;
  const bool transpose = AttributesOf<SolveAttributes>(site.node).transpose;
  const View y = site.AllocateOutput();
  out.ForEach(BatchOf(y), [&](const Index& at) {
    const View b = site.inputs[0].Within(at);
    const View x = WideCopy(out, b);
    const View a =
        WideCopy(out, site.inputs[1].Within(at).MatrixTransposed(transpose));
    Writer::Expressions arguments = {SizeOfAxis(x, 0), SizeOfAxis(x, 1),
                                     a.Address(), x.Address()};
    if (kTriangular) {
      const auto triangle = AttributesOf<TriangularSolveAttributes>(site.node);
      arguments.emplace_back(triangle.lower != transpose ? "1" : "0");
      arguments.emplace_back(triangle.unit_diagonal ? "1" : "0");
    }
    const std::string solve =
        out.Call(kTriangular ? "Substitute" : "Solve", kWide, arguments);
    if (AttributesOf<SolveAttributes>(site.node).chain) {
      out.Line(solve, ";");
      KeepZeroColumns(out, b, x);
    } else {
      out.ReturnIf(solve, "bad_matrix");
    }
    out.Copy(y.Within(at), x);
  });
  return {y};
}

Views EmitLu(const Site& site) {
  Writer& out = site.out;
  const View y = site.AllocateOutput();
  const int64_t n = y.shape.back();
  out.ForEach(BatchOf(y), [&](const Index& at) {
    const View packed = out.Allocate({kWide, {n + 1, n}});
    out.Copy(packed.Sliced(0, 0, 1, n), site.inputs[0].Within(at));
    out.ReturnIf(
        out.Call("Lu", kWide, {SizeOfAxis(packed, 1), packed.Address()}),
        "bad_matrix");
    out.Copy(y.Within(at), packed);
  });
  return {y};
}

Views EmitLuSolve(const Site& site) {
  // Factors that were rounded to float32 could have lost the solution.
  if (site.types[0].dtype != kWide) return EmitSolve<false>(site);
  Writer& out = site.out;
  const auto attributes = AttributesOf<SolveAttributes>(site.node);
  const View y = site.AllocateOutput();
  out.ForEach(BatchOf(y), [&](const Index& at) {
    const View b = site.inputs[0].Within(at);
    const View packed = site.inputs[2].Within(at);
    const int64_t n = b.shape[0];
    const View x = WideCopy(out, b);
    const View a = WideCopy(
        out, packed.Sliced(0, 0, 1, n).MatrixTransposed(attributes.transpose));
    const View swaps = WideCopy(out, packed.Sliced(0, n, 1, 1));
    out.Line(
        out.Call("LuSolve", kWide,
                 {SizeOfAxis(x, 0), SizeOfAxis(x, 1), a.Address(), x.Address(),
                  swaps.Address(), attributes.transpose ? "1" : "0"}),
        ";");
    if (attributes.chain) KeepZeroColumns(out, b, x);
    out.Copy(y.Within(at), x);
  });
  return {y};
}

Views EmitInverse(const Site& site) {
  Writer& out = site.out;
  const View y = site.AllocateOutput();
  out.ForEach(BatchOf(y), [&](const Index& at) {
    const View a = WideCopy(out, site.inputs[0].Within(at));
    const View x = out.Clone(View::Filled("0", a.type()));
    out.ForEach({a.shape[0]},
                [&](const Index& i) { out.Line(x.At(Join(i, i)), " = 1;"); });
    const std::string n = SizeOfAxis(a, 0);
    out.ReturnIf(out.Call("Solve", kWide, {n, n, a.Address(), x.Address()}),
                 "bad_matrix");
    out.Copy(y.Within(at), x);
  });
  return {y};
}

Views EmitCholesky(const Site& site) {
  Writer& out = site.out;
  const View y = site.AllocateOutput();
  out.ForEach(BatchOf(y), [&](const Index& at) {
    const View a = WideCopy(out, site.inputs[0].Within(at));
    out.ReturnIf(out.Call("Cholesky", kWide, {SizeOfAxis(a, 0), a.Address()}),
                 "bad_matrix");
    out.Copy(y.Within(at), a);
  });
  return {y};
}

// The outputs are the results of the helper from number kFirst on.
template <int kFirst>
Views EmitDeterminant(const Site& site) {
  Writer& out = site.out;
  Views outputs;
  for (size_t i = 0; i < site.types.size(); ++i)
    outputs.push_back(site.AllocateOutput(i));
  out.ForEach(outputs[0].shape, [&](const Index& at) {
    const View a = WideCopy(out, site.inputs[0].Within(at));
    const View results = out.Allocate({kWide, {3}});
    out.Line(out.Call("Determinant", kWide,
                      {SizeOfAxis(a, 0), a.size() > 0 ? a.Address() : "0",
                       results.Address()}),
             ";");
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      out.Copy(outputs[i].Within(at),
               results.Sliced(0, kFirst + i, 1, 1).Within({"0"}));
    }
  });
  return outputs;
}

}  // namespace

void AddMatrixEmitters(Emitters& emitters) {
  emitters.insert({{&kMatMul, EmitMatMul<false>},
                   {&kChainMatMul, EmitMatMul<true>},
                   {&kSolve, EmitSolve<false>},
                   {&kTriangularSolve, EmitSolve<true>},
                   {&kLu, EmitLu},
                   {&kLuSolve, EmitLuSolve},
                   {&kInverse, EmitInverse},
                   {&kCholesky, EmitCholesky},
                   {&kDet, EmitDeterminant<0>},
                   {&kLogDet, EmitDeterminant<1>}});
}

}  // namespace tapeflow::internal::c99

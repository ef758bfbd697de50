"""Faults that a maintainer could make, each of which some test must notice."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Break:
    name: str
    # A Catch2 filter for the tests to try first. [#x] means those in x.cc.
    likely: str
    # Must occur once in the library, however it is indented or wrapped.
    right: str
    wrong: str


OP_TABLE = "*derivatives match differences*"
COLLECTIVES = "[#collectives_test]"
KERNEL_TESTS = "[kernels]~[.]"
PLACEMENT = "[#parallel_gradient_test],[#placement_test]"
COMPILER = "[compiler]"
PASSES = "[#passes_test]"

GRADIENT_RULES = (
    Break(
        "broadcast-sums-onto-rank-0",
        COLLECTIVES,
        "Equal(group.ranks(), forward.root)",
        "Equal(group.ranks(), 0)",
    ),
    Break(
        "reduce-scatter-forgets-mean",
        COLLECTIVES,
        "for (Tensor& g : gradients) g = g / group.size();",
        "",
    ),
    Break(
        "copy-counts-host-seed-once",
        PLACEMENT,
        "CopyBack(Apply(kCopyTo, {&g}, op.attributes()), op.input(0))",
        "CopyBack(g, op.input(0))",
    ),
    Break(
        "pack-leaves-gradient-on-device",
        PLACEMENT,
        "dx[i] = CopyBack(parts[i], op.input(i));",
        "dx[i] = parts[i];",
    ),
    Break(
        "cumprod-ignores-reverse",
        OP_TABLE,
        "reverse, initial);",
        "false, initial);",
    ),
    Break(
        "upper-unit-diagonal-gets-gradient",
        OP_TABLE,
        "Triu(whole, strict ? 1 : 0)",
        "Triu(whole, 0)",
    ),
    Break(
        "product-tangent-skips-zero-rule",
        "[edge]",
        "ChainMatMul(op.input(0), dx[1], options)",
        "MatMul(op.input(0), dx[1], options)",
    ),
    Break(
        "scan-replays-forward",
        f"[control],{OP_TABLE}",
        "xs, {parts.reverse}).second;",
        "xs).second;",
    ),
    Break(
        "while-forgets-its-limit",
        "[control]",
        "Copy(parts.Carry(all)), parts.options())",
        "Copy(parts.Carry(all)), {.max_iterations = 1})",
    ),
    Break(
        "float-eigenvalues-never-repeat",
        "[linalg]",
        "EpsilonOf(values.dtype()) * sizes +",
        "kKernelEpsilon * sizes +",
    ),
)

COMPILER_PASSES = (
    Break(
        "minus-zero-is-zero",
        PASSES,
        "value == number && std::signbit(value) == std::signbit(number)",
        "value == number",
    ),
    Break(
        "folded-transpose-moves-batch-axes",
        PASSES,
        "&& std::is_sorted(permutation.begin(), permutation.end() - 2)",
        "",
    ),
    Break(
        "slice-straddles-stacked-parts",
        PASSES,
        "count > 0 && start % count == 0 &&",
        "count > 0 &&",
    ),
    Break(
        "overlapping-slices-are-joined",
        COMPILER,
        "if (start != next) return {};",
        "",
    ),
    Break(
        "failing-op-is-hoisted",
        COMPILER,
        "invariant && !node.op->may_fail",
        "invariant",
    ),
    Break(
        "constants-merge-across-dtypes",
        "[edge]",
        ".try_emplace({tensor.dtype(),",
        ".try_emplace({DType::kFloat32,",
    ),
    Break(
        "pooled-sum-keeps-an-axis",
        PASSES,
        "axis + 1 < put.pooled.rank()",
        "axis + 2 < put.pooled.rank()",
    ),
    Break(
        "update-overwrites-a-live-value",
        COMPILER,
        "index.users(old_value).back() == id &&",
        "",
    ),
    Break(
        "map-overwrites-its-transpose",
        COMPILER,
        "home.is_whole &= node.op == &kReshape;",
        "",
    ),
    Break(
        "scatter-overwrites-a-snapshot",
        COMPILER,
        "base.defined() && IsExclusive(base);",
        "base.defined();",
    ),
    Break(
        "assignment-passes-a-failure",
        COMPILER,
        "early.LastObstacle(id) < reader",
        "reader <= id",
    ),
    Break(
        "products-merge-across-transposes",
        COMPILER,
        "{product.op, product.inputs[1], TransposesB(product)}",
        "{product.op, product.inputs[1], false}",
    ),
)

LOOPS = (
    Break(
        "shifted-value-is-read-in-line",
        COMPILER,
        "return has_same_loops && from[axis] <= unrolling_.ShortLimit(from) &&",
        "return has_same_loops ||",
    ),
    Break(
        "loops-with-bounds-collapse",
        COMPILER,
        "access.bounds[outer] == loops::Range() &&",
        "",
    ),
    Break(
        "tiles-share-partial-sums",
        COMPILER,
        "is_by_tile ? rows : 0",
        "is_by_tile ? rows - 1 : 0",
    ),
    Break(
        "long-sums-stay-in-one-row",
        COMPILER,
        "terms == 1 || terms * extent <= 8 * kMaxTerms",
        "true",
    ),
    Break(
        "output-overwrites-shifted-input",
        COMPILER,
        "store.access->offset == load.access->offset &&",
        "",
    ),
    Break(
        "unlike-scans-merge",
        COMPILER,
        "if (!std::equal(again, end, body.outputs.begin())) return std::nullopt;",
        "",
    ),
    Break(
        "live-operand-is-written-over",
        COMPILER,
        "if (dies && values_[value].where >= 0 &&",
        "if ((dies || true) && values_[value].where >= 0 &&",
    ),
    Break(
        "spill-is-not-saved",
        COMPILER,
        "Save(where, value.home);",
        "",
    ),
    Break(
        "live-spill-slot-is-reused",
        COMPILER,
        "operand.next_read == kNever && std::exchange",
        "std::exchange",
    ),
    Break(
        "lanes-past-the-row-are-summed",
        COMPILER,
        "if (LanesOf(last) < routine_.lanes()) terms[last]",
        "if (false) terms[last]",
    ),
)

KERNELS = (
    Break(
        "top-k-misses-the-last",
        "[#order_test]",
        "std::partial_sort(entries, entries + count, entries + size)",
        "std::partial_sort(entries, entries + count, entries + size - 1)",
    ),
    Break(
        "cumsum-repeats-its-first-lanes",
        "[ops][threads]",
        "(reverse ? size - 1 - i : i)) * inner + first;",
        "(reverse ? size - 1 - i : i)) * inner;",
    ),
    Break(
        "most-negative-index-is-refused",
        "[errors],[kernels]~[.]",
        "if (index < -size || index >= size) { FailWith( ErrorCode::kOutOfRange, op,",
        "if (index <= -size || index >= size) { FailWith( ErrorCode::kOutOfRange, op,",
    ),
    Break(
        "long-norm-drops-an-odd-element",
        "[edge],[kernels]~[.]",
        "SumOfSquares(x + n / 2, n - n / 2, scale)",
        "SumOfSquares(x + n / 2, n / 2, scale)",
    ),
    Break(
        "zero-rule-checks-one-operand",
        "[edge],[gemm]",
        "is_finite &= std::isfinite(c[i * n]);",
        "is_finite &= std::isfinite(c[0]);",
    ),
    Break(
        "argmax-takes-the-last-tied-block",
        "[#extremum_gradient_test],[kernels]~[.]",
        "std::isnan(extreme) || Better()(extreme, best)",
        "std::isnan(extreme) || !Better()(best, extreme)",
    ),
    Break(
        "ties-are-counted-in-one-piece",
        "[#extremum_gradient_test]",
        "ties += count;",
        "ties = count;",
    ),
    Break(
        "max-pool-takes-the-last-tie",
        "[pooling],[kernels]~[.]",
        "entry <= best || isnan(best)",
        "entry < best || isnan(best)",
    ),
    Break(
        "layer-norm-sums-its-padding",
        "[normalization]",
        "sum = sum + at.ZeroPadded(term(r, at));",
        "sum = sum + term(r, at);",
    ),
    Break(
        "cast-overflows-at-the-limit",
        KERNEL_TESTS,
        "if (x >= static_cast<From>(kHighest)) return kHighest;",
        "if (x > static_cast<From>(kHighest)) return kHighest;",
    ),
)

BREAKS = GRADIENT_RULES + COMPILER_PASSES + LOOPS + KERNELS

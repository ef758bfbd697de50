// The ops of neural networks. Convolution and pooling are plain loops over the
// windows and their places.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "src/backends/c99/emit.h"
#include "src/backends/c99/syntax.h"
#include "src/graph/tracer.h"
#include "src/ops/nn/attention.h"
#include "src/ops/nn/convolution.h"
#include "src/ops/nn/optimizer.h"
#include "src/ops/nn/pooling.h"

namespace tapeflow::internal::c99 {
namespace {

// Each list has a number for each spatial axis.
struct Windows {
  Dims image;
  Dims window;
  Dims strides;
  Dims dilations;
  Dims padding;
};

// Loops over the places of the window `at` that are inside the image. `body`
// gets the place in the window and in the image.
void ForEachPlace(Writer& out, const Windows& windows,
                  absl::Span<const std::string> at,
                  absl::FunctionRef<void(const Index&, const Index&)> body) {
  out.ForEach(windows.window, [&](const Index& place) {
    Index pixel;
    std::vector<std::string> tests;
    for (size_t axis = 0; axis < place.size(); ++axis) {
      pixel.push_back(absl::StrCat(
          "(", at[axis], " * ", windows.strides[axis], " + ", place[axis],
          " * ", windows.dilations[axis], " - ", windows.padding[axis], ")"));
      tests.push_back(absl::StrCat(pixel.back(), " >= 0 && ", pixel.back(),
                                   " < ", windows.image[axis]));
    }
    out.Block(absl::StrCat("if (", absl::StrJoin(tests, " && "), ")"),
              [&] { body(place, pixel); });
  });
}

Dims SpatialOf(const View& images) {
  return {images.shape.begin() + 1, images.shape.end() - 1};
}

Views EmitConvolution(const Site& site) {
  Writer& out = site.out;
  const ConvPart made = PartMadeBy(*site.node.op);
  const auto settings = AttributesOf<ConvSettings>(site.node);
  Views parts = site.inputs;
  parts.insert(parts.begin() + made, site.ZeroedOutput());
  if (site.inputs[0].size() == 0 || site.inputs[1].size() == 0)
    return {parts[made]};
  const Dims& kernel = parts[kConvKernel].shape;
  const Dims& output = parts[kConvOutput].shape;
  const Windows windows = {SpatialOf(parts[kConvInput]),
                           {kernel.begin(), kernel.end() - 2},
                           settings.strides,
                           settings.dilations,
                           settings.padding};
  const int64_t inputs = kernel.end()[-2];
  const int64_t outputs = kernel.back() / settings.groups;
  const DType dtype = parts[made].dtype;
  out.ForEach({output.data(), output.size() - 1}, [&](const Index& at) {
    const auto add_terms = [&](const Index& place, const Index& pixel) {
      out.ForEach({settings.groups, inputs, outputs}, [&](const Index& i) {
        const std::string c =
            absl::StrCat("(", i[0], " * ", inputs, " + ", i[1], ")");
        const std::string o =
            absl::StrCat("(", i[0], " * ", outputs, " + ", i[2], ")");
        const std::string elements[] = {
            parts[kConvInput].At(Join(Join({at[0]}, pixel), {c})),
            parts[kConvKernel].At(Join(place, {i[1], o})),
            parts[kConvOutput].At(Join(at, {o}))};
        out.Line(elements[made], " += ",
                 out.Call(settings.chain ? "ChainMul" : "Mul", dtype,
                          {elements[PartTaken(made, 0)],
                           elements[PartTaken(made, 1)]}),
                 ";");
      });
    };
    ForEachPlace(out, windows, absl::MakeConstSpan(at).subspan(1), add_terms);
  });
  return {parts[made]};
}

Views EmitPooling(const Site& site) {
  Writer& out = site.out;
  const PoolOp op = PoolOpOf(*site.node.op);
  const auto settings = AttributesOf<PoolSettings>(site.node);
  const View result = site.ZeroedOutput();
  if (site.inputs[0].size() == 0) return {result};
  const bool writes_image = op == kPoolPut || op == kPoolDistribute;
  const View& image = writes_image ? result : site.inputs[0];
  const View& pooled = writes_image ? site.inputs[0] : result;
  const Windows windows = {SpatialOf(image), settings.window, settings.strides,
                           Dims(settings.window.size(), 1), settings.padding};
  const std::string type = TypeName(result.dtype);
  out.ForEachInScope(pooled.shape, [&](const Index& at) {
    // `body` gets each entry of the window, and its number as a choice.
    using Text = const std::string&;
    const auto for_each = [&](absl::FunctionRef<void(Text, Text)> body) {
      ForEachPlace(out, windows, absl::MakeConstSpan(at).subspan(1),
                   [&](const Index& place, const Index& pixel) {
                     body(image.At(Join(Join({at[0]}, pixel), {at.back()})),
                          absl::StrCat("(", type, ")(",
                                       place.size() == 2 ? place[0] : "0",
                                       " * ", settings.window.back(), " + ",
                                       place.back(), ")"));
                   });
    };
    const std::string y = pooled.At(at);
    if (op == kPoolMax || op == kPoolChoose) {
      out.Line(type, " best = 0, chosen = -1;");
      for_each([&](Text x, Text choice) {
        out.Line("if (chosen < 0 || !(", x,
                 " <= best || isnan(best))) { best = ", x,
                 "; chosen = ", choice, "; }");
      });
      out.Line(y, op == kPoolMax ? " = best;" : " = chosen;");
    } else if (op == kPoolTake || op == kPoolPut) {
      for_each([&](Text x, Text choice) {
        out.Line("if (", site.inputs[1].At(at), " == ", choice, ") ",
                 writes_image ? x : y, " += ", writes_image ? y : x, ";");
      });
    } else {
      out.Line(type, " count = 0;");
      for_each([&](Text, Text) { out.Line("count += 1;"); });
      if (writes_image) {
        for_each([&](Text x, Text) { out.Line(x, " += ", y, " / count;"); });
      } else {
        for_each([&](Text x, Text) { out.Line(y, " += ", x, ";"); });
        out.Line(y, " /= count;");
      }
    }
  });
  return {result};
}

// Attention and its gradient, as the ordinary ops that they stand for.
Views EmitUnfused(const Site& site) {
  std::vector<Graph::Value> inputs;
  for (const View& input : site.inputs)
    inputs.push_back({{input.dtype, Shape(input.shape)}});
  const auto unfused = [&](absl::Span<const Tensor> x) {
    std::vector<Tensor> outputs(site.types.size());
    site.node.op->run({*site.node.op, Borrow(x), site.node.attributes,
                       absl::MakeSpan(outputs)});
    return outputs;
  };
  return EmitBody(site.out, TraceGraph(inputs, unfused), site.inputs);
}

// The check that an optimizer makes before its step.
Views EmitCountFiniteStep(const Site& site) {
  for (const View& x : absl::MakeSpan(site.inputs).subspan(1)) {
    site.out.ForEach(x.shape, [&](const Index& at) {
      site.out.ReturnIf(absl::StrCat("!isfinite((double)", x.At(at), ")"),
                        "not_finite");
    });
  }
  const View next = site.AllocateOutput();
  site.out.Map(next, {site.inputs[0]},
               [](const Writer::Expressions& x) { return x[0] + " + 1"; });
  return {next};
}

}  // namespace

void AddNetworkEmitters(Emitters& emitters) {
  emitters[&kAttention] = emitters[&kAttentionGradient] = EmitUnfused;
  emitters[&kCountFiniteStep] = EmitCountFiniteStep;
  for (const OpDef& op : kConvolutionOps) emitters[&op] = EmitConvolution;
  for (const OpDef& op : kPoolingOps) emitters[&op] = EmitPooling;
}

}  // namespace tapeflow::internal::c99

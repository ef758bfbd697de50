// A plug-in that links tapeflow, for plugin_host.cc.

#include <tapeflow/tapeflow.h>

namespace {

// Static thread-local storage would have no room for this.
thread_local char own_storage[4096];

// Other threads take a share of this while the plug-in is being loaded.
const float kProduct = [] {
  tapeflow::SetNumThreads(2);
  const tapeflow::Tensor a = tapeflow::Ones({512, 512});
  return Max(MatMul(a, a)).item<float>();
}();

}  // namespace

// The slope of 512 x², by this plug-in's tape.
extern "C" void Slope(const tapeflow::Tensor& x, tapeflow::Tensor& y) {
  ++own_storage[0];
  y = tapeflow::Grad(
      [](const tapeflow::Tensor& v) { return kProduct * v * v; })(x);
}

extern "C" void Noise(const tapeflow::Tensor& /*x*/, tapeflow::Tensor& y) {
  y = tapeflow::RandomNormal({});
}

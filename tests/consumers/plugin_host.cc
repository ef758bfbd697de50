// Loads each plug-in that is named, and prints what it gives. Where a plug-in
// has a static copy of the library, a transform across the two must be refused.

#include <dlfcn.h>
#include <tapeflow/tapeflow.h>

#include <iostream>
#include <stdexcept>
#include <string_view>

namespace {

using tapeflow::Tensor;

Tensor Call(void* plugin, const char* name, const Tensor& x) {
  using Function = void(const Tensor&, Tensor&);
  Tensor y;
  reinterpret_cast<Function*>(dlsym(plugin, name))(x, y);
  return y;
}

template <class Compute>
void Print(const Compute& compute) {
  try {
    const auto value = compute();
    std::cout << ' ' << value;
  } catch (const tapeflow::Error& error) {
    if (std::string_view(error.what()).find("another copy") ==
        std::string_view::npos)
      throw;
    std::cout << " refused";
  }
}

}  // namespace

int main(int argc, char** argv) {
  const Tensor x = tapeflow::Scalar(0.5F);
  for (int i = 1; i < argc; ++i) {
    void* plugin = dlopen(argv[i], RTLD_NOW);
    if (plugin == nullptr) throw std::runtime_error(dlerror());
    const auto slope = [&](const Tensor& v) {
      return Call(plugin, "Slope", v);
    };
    const auto noise = tapeflow::Trace(
        [&](const Tensor& v) { return Call(plugin, "Noise", v); });
    const Tensor kept = slope(x);
    Print([&] { return tapeflow::Grad(slope)(x).item<float>(); });
    Print([&] { return (noise(x) != noise(x)).item<bool>(); });
    dlclose(plugin);
    Print([&] { return (kept + x).item<float>(); });
    std::cout << '\n';
  }
}

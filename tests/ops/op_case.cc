#include "tests/ops/op_case.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <sstream>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/sweep.h"

namespace tapeflow::testing {
namespace {

std::vector<OpCases (*)()>& Families() {
  static std::vector<OpCases (*)()> families;
  return families;
}

std::vector<DType> ListOf(DTypes dtypes, Size size) {
  if (dtypes == DTypes::kBool) return {DType::kBool};
  // The kernels of all dtypes share the code that divides work among threads.
  if (size == Size::kLarge) return {DType::kFloat32};
  std::vector<DType> list = {DType::kFloat64, DType::kFloat32};
  if (dtypes == DTypes::kFloating) return list;
  list.insert(list.end(), {DType::kInt64, DType::kInt32, DType::kUInt8});
  if (dtypes == DTypes::kAll) list.push_back(DType::kBool);
  return list;
}

Size SizeOf(const Shapes& shapes) {
  for (const Sizes& shape : shapes) {
    if (Count(shape) > kMaxSmallSize) return Size::kLarge;
  }
  return Size::kSmall;
}

// A value near `x` that `dtype` holds exactly.
double Representable(double x, DType dtype) {
  if (dtype == DType::kFloat64) return x;
  if (dtype == DType::kFloat32) return static_cast<float>(x);
  if (dtype == DType::kBool) return x > 0 ? 1 : 0;
  return std::round(dtype == DType::kUInt8 ? std::abs(x) : x);
}

Array Draw(const Input& input, DType dtype, const Sizes& shape,
           std::minstd_rand& engine) {
  Array x = {input.dtype.value_or(dtype), shape, Numbers(Count(shape))};
  const double scale = (input.high - input.low) / std::minstd_rand::modulus;
  for (double& value : x.values) {
    value = Representable(input.low + scale * static_cast<double>(engine()),
                          x.dtype);
  }
  if (input.prepare == nullptr) return x;
  x = input.prepare(std::move(x));
  for (double& value : x.values) value = Representable(value, x.dtype);
  return x;
}

}  // namespace

Input Indices(int64_t size, DType dtype) {
  return {static_cast<double>(-size), static_cast<double>(size - 1), dtype};
}

Input Fixed(Numbers values, DType dtype) {
  return {.dtype = dtype, .prepare = [values = std::move(values)](Array x) {
            x.values = values;
            return x;
          }};
}

OpFamily::OpFamily(OpCases (*rows)()) { Families().push_back(rows); }

Sample::Sample(const OpCase& of_row, DType of_dtype, const Shapes& shapes,
               uint64_t seed)
    : row(of_row), dtype(of_dtype) {
  // Nearby seeds would give this engine related streams.
  std::mt19937_64 mixer(seed);
  std::minstd_rand engine(mixer());
  for (size_t i = 0; i < shapes.size(); ++i) {
    arrays.push_back(Draw(input(i), dtype, shapes[i], engine));
  }
}

Tensors Sample::MakeInputs() const {
  Tensors x;
  for (size_t i = 0; i < arrays.size(); ++i) {
    x.push_back(ToTensor(arrays[i]));
    if (input(i).variable) x[i] = Variable(x[i]);
  }
  return x;
}

const Input& Sample::input(size_t i) const {
  return row.inputs[std::min(i, row.inputs.size() - 1)];
}

Shapes Sample::shapes() const {
  Shapes shapes;
  for (const Array& array : arrays) shapes.push_back(array.shape);
  return shapes;
}

bool Sample::has_effects() const {
  return std::any_of(row.inputs.begin(), row.inputs.end(),
                     [](const Input& each) { return each.variable; });
}

void ForEachSample(Size size, const Callable<void(const Sample&)>& test) {
  for (const auto family : Families()) {
    for (const OpCase& row : family()) {
      for (const Shapes& shapes : row.shapes) {
        if (SizeOf(shapes) != size) continue;
        for (const DType dtype : ListOf(row.dtypes, size)) {
          std::ostringstream label;
          label << row.name << " in " << dtype << " on";
          for (const Sizes& shape : shapes) label << ' ' << Shape(shape);
          INFO(label.str());
          CHECK_NOTHROW(test(Sample(row, dtype, shapes)));
        }
      }
    }
  }
}

void SweepSamples(const Callable<void(const Sample&)>& test) {
  Sweep sweep;
  ForEachSample(Size::kSmall, [&](const Sample& sample) {
    if (!sweep.Skips()) test(sample);
  });
}

Tensor ToTensor(const Array& array) {
  if (internal::IsNarrow(array.dtype))
    return Cast(Constant(array.values, array.shape), array.dtype);
  return internal::VisitDType(array.dtype, [&]<class T>(T) {
    using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    const size_t size = array.values.size();
    const auto storage = std::make_unique<T[]>(size);
    T* const to = storage.get();
    const double* const from = array.values.data();
    for (size_t i = 0; i < size; ++i) {
      to[i] = static_cast<T>(static_cast<Wide>(from[i]));
    }
    return Constant(absl::MakeConstSpan(to, size), array.shape);
  });
}

}  // namespace tapeflow::testing

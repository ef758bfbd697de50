// A device that prints each op, and lets the host do the work.

#include <any>
#include <exception>
#include <iostream>

#include "tapeflow/tapeflow.h"

namespace tf = tapeflow;

namespace {

tf::Device MakeLoggingDevice(const tf::Device& underlying) {
  return tf::MakeCustomDevice({
      .name = "LOG:0",
      .copy_in =
          [=](const tf::Tensor& x) {
            return tf::CustomTensor{x.type(), tf::CopyTo(x, underlying)};
          },
      .copy_out =
          [](const tf::CustomTensor& x) {
            return std::any_cast<tf::Tensor>(x.data);
          },
      .execute =
          [=](const tf::DeviceOp& op) {
            std::cout << "  " << op.name();
            for (int i = 0; i < op.num_inputs(); ++i)
              std::cout << ' ' << op.input(i).type;
            for (const tf::TensorType& type : op.output_types())
              std::cout << " -> " << type;
            std::cout << '\n';
            return op.RunOn(underlying);
          },
      .backing_device = [=](const tf::CustomTensor&) { return underlying; },
  });
}

}  // namespace

int main() try {
  const tf::Device logger = MakeLoggingDevice(tf::Device());
  const tf::Tensor x = tf::CopyTo(tf::Constant<double>({1, 2, 3}), logger);
  const auto f = [](const tf::Tensor& t) { return tf::Sum(tf::Sin(t) * t); };

  std::cout << "The ops of a gradient, on " << logger << ":\n";
  const tf::Tensor gradient = tf::Grad(f)(x);
  std::cout << gradient << "\nis held by " << gradient.backing_device() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// The C API as the client of a worker on loopback.

#include <string>

#include "tapeflow/c/device.h"
#include "tapeflow/remote/worker.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::c_client_test {
namespace {

TEST_CASE("A C context makes its tensors and runs its ops on its target") {
  const char* token = "a token for this test alone";
  const Worker worker({.token = token});
  tapeflow_status* status = tapeflow_status_new();
  tapeflow_context_options* options = tapeflow_context_options_new(status);
  tapeflow_context_options_set_target(options, worker.address().c_str(),
                                      status);
  tapeflow_context_options_set_timeout(options, 30, status);
  tapeflow_context_options_set_async(options, GENERATE(0, 1), status);
  CHECK(tapeflow_context_new(options, status) == nullptr);
  CHECK(tapeflow_status_code(status) == TAPEFLOW_UNAUTHENTICATED);
  tapeflow_context_options_set_credentials(options, token, nullptr, status);
  tapeflow_context* context = tapeflow_context_new(options, status);
  CHECK(tapeflow_context_num_devices(context) == 2);

  double value = 3;
  tapeflow_tensor* x = tapeflow_tensor_new(context, TAPEFLOW_FLOAT64, nullptr,
                                           0, &value, sizeof(value), status);
  tapeflow_tensor* y = tapeflow_run(context, "Square", &x, 1, status);
  tapeflow_device* device = tapeflow_tensor_device(y, status);
  REQUIRE(device != nullptr);
  CHECK(std::string(tapeflow_device_name(device)) ==
        "/job:worker/replica:0/task:0/device:CPU:0");
  CHECK(tapeflow_tensor_read(y, &value, sizeof(value), status) == TAPEFLOW_OK);
  CHECK(value == 9);

  tapeflow_device_delete(device);
  tapeflow_tensor_delete(y);
  tapeflow_tensor_delete(x);
  tapeflow_context_delete(context);
  tapeflow_context_options_delete(options);
  tapeflow_status_delete(status);
}

}  // namespace
}  // namespace tapeflow::testing::c_client_test

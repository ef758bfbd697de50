// Squares a number from C.

#include <stdio.h>
#include <tapeflow/c_api.h>

int main(void) {
  double value = 3;
  tapeflow_context* context = tapeflow_context_new(NULL, NULL);
  tapeflow_tensor* x = tapeflow_tensor_new(context, TAPEFLOW_FLOAT64, NULL, 0,
                                           &value, sizeof value, NULL);
  const tapeflow_tensor* inputs[] = {x};
  tapeflow_tensor* y = tapeflow_run(context, "Square", inputs, 1, NULL);
  const tapeflow_code code =
      tapeflow_tensor_read(y, &value, sizeof value, NULL);
  printf("3 squared is %g\n", value);
  tapeflow_tensor_delete(y);
  tapeflow_tensor_delete(x);
  tapeflow_context_delete(context);
  return code;
}

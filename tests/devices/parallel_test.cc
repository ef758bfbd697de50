#include "tapeflow/tapeflow.h"
#include "tests/tensor_testing.h"

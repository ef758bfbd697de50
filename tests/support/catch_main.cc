// The test runner. With Catch2 2 this file holds the whole framework, so it
// includes nothing of ours that would have it rebuilt.

#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.h"

int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }

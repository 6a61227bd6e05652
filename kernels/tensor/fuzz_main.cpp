// For libFuzzer: make build/tensor-fuzzer.
#include "kernels/tensor/input_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
    quarry::tensor::check_input({bytes, size});
    return 0;
}

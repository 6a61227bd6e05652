// Breaks the CUDA context of the process that loads it, once a file named "break-gpu" appears in
// its working folder. NVIDIA's driver loads it when CUDA_INJECTION64_PATH names it.
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <thread>

namespace {

constexpr const char* kTrap = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry fail() { trap; }
)";

template <typename... Arguments>
int driver(const char* function, Arguments... arguments) {
    void* address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), function);
    return reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
}

void break_when_asked() {
    while (unlink("break-gpu") != 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    void* context = nullptr;
    void* module = nullptr;
    void* kernel = nullptr;
    driver("cuDevicePrimaryCtxRetain", &context, 0);
    driver("cuCtxSetCurrent", context);
    driver("cuModuleLoadData", &module, kTrap);
    driver("cuModuleGetFunction", &kernel, module, "fail");
    driver("cuLaunchKernel", kernel, 1U, 1U, 1U, 1U, 1U, 1U, 0U, nullptr, nullptr, nullptr);
    std::fprintf(stderr, "injected CUDA error %d\n", driver("cuCtxSynchronize"));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name
extern "C" int InitializeInjection() {
    std::thread(break_when_asked).detach();
    return 1;
}

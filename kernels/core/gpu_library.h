// Loads the CUDA module.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <string>
#include <string_view>

#include "kernels/core/build.h"
#include "kernels/core/device.h"

namespace quarry {

// The module is never unloaded: the CUDA runtime does not survive that.
class GpuLibrary {
public:
    // Throws, with the reason, if the module cannot be used.
    explicit GpuLibrary(const std::string& path)
        : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
        if (handle_ == nullptr) {
            const std::string reason = dlerror();  // NOLINT(concurrency-mt-unsafe): per thread
            const bool present = access(path.c_str(), F_OK) == 0;
            throw Error(sqlstate::feature_not_supported,
                        {present ? reason : "quarry was installed without its CUDA kernels"});
        }
        module_ = function<const GpuModule*()>("quarry_gpu_module")();
        if (std::string_view(module_->build) != kBuild) {
            throw Error(sqlstate::feature_not_supported,
                        {concat(path, " is from another build of quarry")});
        }
    }

    const GpuModule& module() const { return *module_; }

    template <typename Signature>
    Signature* function(const char* name) const {
        void* address = dlsym(handle_, name);
        if (address == nullptr) {
            throw Error(sqlstate::internal_error, {concat("the CUDA module lacks ", name)});
        }
        return reinterpret_cast<Signature*>(address);
    }

private:
    void* handle_;
    const GpuModule* module_ = nullptr;
};

}  // namespace quarry

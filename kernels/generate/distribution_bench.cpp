// Times the drawing of values, for bench/cases/generate.py.
//
//   distribution_bench cpu|gpu VALUES RUNS DISTRIBUTION PARAMETER...
//
// Prints each run's milliseconds. Every run's values are checked against the scalar function.
#include <chrono>
#include <filesystem>
#include <iostream>
#include <vector>

#include "kernels/core/big_vector.h"
#include "kernels/core/gpu_library.h"
#include "kernels/generate/distribution.h"

namespace quarry::generate {
namespace {

Sampler parse_sampler(std::span<const std::string> words) {
    const auto found = std::ranges::find(signatures(), words[0], &Signature::name);
    if (found == signatures().end() || words.size() != 1 + found->arity()) {
        throw std::invalid_argument("no such distribution");
    }
    Parameters parameters{};
    for (std::size_t i = 0; i < found->arity(); ++i) {
        const double x = std::stod(words[1 + i]);
        parameters[i] =
            found->parameters[i].whole ? static_cast<std::int64_t>(x) : bits_as<std::uint64_t>(x);
    }
    return {found->distribution, parameters, 1};
}

void run(std::span<const std::string> words) {
    if (words.size() < 5) throw std::invalid_argument("too few arguments");
    const Sampler sampler = parse_sampler(words.subspan(3));
    BigVector<std::uint64_t> values(std::stoull(words[1]), 0);

    std::unique_ptr<GpuLibrary> library;
    std::unique_ptr<Device> device;
    std::span<std::uint64_t> resident;
    if (words[0] == "gpu") {
        library = std::make_unique<GpuLibrary>(
            std::filesystem::read_symlink("/proc/self/exe").parent_path() / "quarry-cuda.so");
        device = library->module().open(0);
        std::byte* address = device->upload(std::as_bytes(std::span(values)));
        if (address == nullptr) throw std::bad_alloc();
        resident = {reinterpret_cast<std::uint64_t*>(address), values.size()};
    }
    for (std::uint64_t run = 0, first = 0; run < std::stoull(words[2]); ++run) {
        const auto start = std::chrono::steady_clock::now();
        if (device) {
            library->function<GpuDraw>(kGpuDrawOnDevice)(*device, sampler, first, resident);
        } else {
            sampler.draw(first, values);
        }
        const std::chrono::duration<double, std::milli> time =
            std::chrono::steady_clock::now() - start;
        for (std::size_t i = 0; i < values.size(); i += 1 + values.size() / 1000) {
            if (device) library->function<GpuPeek>(kGpuPeek)(*device, &resident[i], values[i]);
            if (values[i] != sampler.draw(first + i)) throw std::logic_error("a value is wrong");
        }
        std::cout << time.count() << '\n';
        first += values.size();
    }
}

}  // namespace
}  // namespace quarry::generate

int main(int argc, char** argv) {
    try {
        quarry::generate::run(std::vector<std::string>(argv + 1, argv + argc));
    } catch (const std::exception& error) {
        std::cerr << "distribution_bench: " << error.what() << '\n';
        return 1;
    }
}

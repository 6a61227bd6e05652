// For tests of code that reads /proc or /sys: a temporary folder that stands in for the root.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string_view>

#include "kernels/core/error.h"

namespace quarry::testing {

// Exists from the first write, and goes with the object. One at a time in a process.
class ScratchFolder {
public:
    ScratchFolder() = default;
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;

    ~ScratchFolder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    const std::filesystem::path& path() const { return path_; }

    // Ends the text with a newline, as the system's files do.
    void write(const std::filesystem::path& file, std::string_view text) const {
        std::filesystem::create_directories((path_ / file).parent_path());
        std::ofstream(path_ / file) << text << "\n";
    }

private:
    std::filesystem::path path_ =
        std::filesystem::temp_directory_path() / concat("quarry-scratch-", getpid());
};

}  // namespace quarry::testing

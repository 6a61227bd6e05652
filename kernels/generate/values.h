// One instruction's values for a block of rows.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace quarry::generate {

struct Values {
    std::byte* data = nullptr;
    bool* nulls = nullptr;  // null if none can be NULL. A NULL row's data means nothing.
    std::size_t width = 0;

    bool is_null(std::size_t row) const { return nulls != nullptr && nulls[row]; }
    void set_null(std::size_t row, bool null) const {
        if (nulls != nullptr) nulls[row] = null;
    }
    std::byte* at(std::size_t row) const { return data + row * width; }

    template <typename T>
    T* as() const {
        return reinterpret_cast<T*>(data);
    }

    // For Kind::bytes.
    char* start(std::size_t row) const { return reinterpret_cast<char*>(at(row)) + kLengthBytes; }
    std::string_view bytes(std::size_t row) const {
        std::uint32_t length = 0;
        std::memcpy(&length, at(row), kLengthBytes);
        return {start(row), length};
    }
    void end(std::size_t row, const char* end) const {
        const auto length = static_cast<std::uint32_t>(end - start(row));
        std::memcpy(at(row), &length, kLengthBytes);
    }

    static constexpr std::size_t kLengthBytes = sizeof(std::uint32_t);
};

}  // namespace quarry::generate

// Texts that match a regular expression in PostgreSQL's syntax. The values never change.
#pragma once

#include <span>

#include "kernels/generate/spelling.h"

namespace quarry::generate {

class Regex {
public:
    // Throws for a pattern that is malformed, or that looks around or refers back.
    explicit Regex(std::span<const Spelling::Letter> pattern);

    // For an instruction's data.
    std::string packed() const;
    static Regex unpacked(std::string_view data);

    // It bounds the steps of write() too, and saturates.
    std::size_t most_bytes() const;
    char* write(random::Sequence& random, char* out) const;

    // Some of its matches, all of one length, which can be numbered.
    Spelling spelling() const;

private:
    Regex() = default;

    std::vector<std::uint32_t> code_;
};

}  // namespace quarry::generate

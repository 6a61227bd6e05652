// Tensors as SQL values, and what their functions share.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "extension/client/activity.h"
#include "extension/pg/function.h"
#include "kernels/tensor/sum.h"

namespace quarry::tensor {

// True of quarry.tensor and of domains over it.
bool is_tensor_type(Oid type);

// Detoasts into the current memory context, and checks the version and the length.
View view_of(Datum datum);

// Its number of terms. It fetches only the header.
std::uint32_t size_of(Datum datum);

// From settled terms.
Datum datum_of(std::span<const Term> terms, Progress& progress);

// Between the server's encoding and UTF-8. The result is the argument, or lies in the current
// memory context.
std::string_view to_utf8(std::string_view text);
std::string_view from_utf8(std::string_view text);
std::string_view utf8_of(Datum text);

// Runs a parser of UTF-8, whose errors quote its input.
template <typename Parse>
auto parse_utf8(const Parse& parse) {
    try {
        return parse();
    } catch (Error& error) {
        error.set_detail(std::string(from_utf8(error.text().detail)));
        throw;
    }
}

inline Datum null_result(const pg::Call& call) {
    call.info()->isnull = true;
    return 0;
}

// Once work has lasted some milliseconds, shows it in quarry.activity and heeds a cancel.
class Work final : public Progress {
public:
    // A string literal.
    explicit Work(const char* job) : job_(job) {}

private:
    void report(const char* phase, std::uint64_t done, std::uint64_t total) override;

    const char* job_;
    std::optional<client::Activity> activity_;
};

}  // namespace quarry::tensor

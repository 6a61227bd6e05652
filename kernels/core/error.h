// The one exception that every layer throws for something that a user should read.
#pragma once

#include <concepts>
#include <exception>
#include <sstream>
#include <string>
#include <utility>

namespace quarry {

// Joins anything printable into a string.
template <typename... Parts>
std::string concat(const Parts&... parts) {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    (out << ... << parts);
    return out.str();
}

// "1 row", "2 rows".
inline std::string counted(std::integral auto count, const char* noun) {
    return concat(count, ' ', noun, count == 1 ? "" : "s");
}

// SQLSTATEs, under the names that PostgreSQL's manual gives them.
namespace sqlstate {
inline constexpr const char* warning = "01000";
inline constexpr const char* protocol_violation = "08P01";
inline constexpr const char* feature_not_supported = "0A000";
inline constexpr const char* data_exception = "22000";
inline constexpr const char* numeric_value_out_of_range = "22003";
inline constexpr const char* null_value_not_allowed = "22004";
inline constexpr const char* division_by_zero = "22012";
inline constexpr const char* invalid_parameter_value = "22023";
inline constexpr const char* invalid_text_representation = "22P02";
inline constexpr const char* invalid_binary_representation = "22P03";
inline constexpr const char* foreign_key_violation = "23503";
inline constexpr const char* unique_violation = "23505";
inline constexpr const char* check_violation = "23514";
inline constexpr const char* serialization_failure = "40001";
inline constexpr const char* insufficient_privilege = "42501";
inline constexpr const char* syntax_error = "42601";
inline constexpr const char* ambiguous_column = "42702";
inline constexpr const char* undefined_column = "42703";
inline constexpr const char* undefined_object = "42704";
inline constexpr const char* duplicate_object = "42710";
inline constexpr const char* datatype_mismatch = "42804";
inline constexpr const char* wrong_object_type = "42809";
inline constexpr const char* undefined_function = "42883";
inline constexpr const char* generated_always = "428C9";
inline constexpr const char* undefined_table = "42P01";
inline constexpr const char* duplicate_table = "42P07";
inline constexpr const char* invalid_recursion = "42P19";
inline constexpr const char* insufficient_resources = "53000";
inline constexpr const char* out_of_memory = "53200";
inline constexpr const char* configuration_limit_exceeded = "53400";
inline constexpr const char* program_limit_exceeded = "54000";
inline constexpr const char* statement_too_complex = "54001";
inline constexpr const char* object_not_in_prerequisite_state = "55000";
inline constexpr const char* system_error = "58000";
inline constexpr const char* internal_error = "XX000";
inline constexpr const char* index_corrupted = "XX002";
}  // namespace sqlstate

class Error : public std::exception {
public:
    struct Text {
        std::string message;
        std::string detail = {};
        std::string hint = {};
    };

    Error(std::string sqlstate, Text text)
        : sqlstate_(std::move(sqlstate)), text_(std::move(text)) {}

    const char* what() const noexcept override { return text_.message.c_str(); }
    const std::string& sqlstate() const { return sqlstate_; }
    const Text& text() const { return text_; }

    // Lets a caller that knows the row add it to an error about a value.
    void set_detail(std::string detail) { text_.detail = std::move(detail); }

private:
    std::string sqlstate_;
    Text text_;
};

}  // namespace quarry

// The words of a text column.
#pragma once

#include <functional>
#include <string_view>

namespace quarry::cognitive {

// Calls visit(word) for each run of letters and digits, in lower case.
void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit);

}  // namespace quarry::cognitive

// What must hold for any bytes that are given as a tree or a tensor. The fuzzer searches for
// exceptions, and the tests replay hard cases.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "kernels/core/error.h"
#include "kernels/tensor/forms.h"
#include "kernels/tensor/match.h"
#include "kernels/tensor/tree.h"

namespace quarry::tensor {

inline std::string text_form(const View& tensor) {
    Progress progress;
    std::string text(most_text_bytes(tensor), '\0');
    text.resize(write_text(tensor, text.data(), progress) - text.data());
    return text;
}

inline std::string binary_form(const View& tensor) {
    std::string bytes(binary_bytes(tensor.size), '\0');
    write_binary(tensor, bytes.data());
    return bytes;
}

inline void require(bool holds, const char* claim) {
    if (!holds) throw std::logic_error(concat("it is not so that ", claim));
}

// Whether `read` accepts its input. It may refuse with an Error, but nothing after it may.
template <typename Read, typename Check>
bool accepts(const Read& read, const Check& check) {
    std::optional<decltype(read())> result;
    try {
        result.emplace(read());
    } catch (const Error&) {
        return false;
    }
    check(*result);
    return true;
}

inline void check_tensor(const Tensor& tensor) {
    Progress progress;
    const View view = tensor.view();
    const std::vector<Term> terms = read_text(text_form(view), progress);
    require(binary_form(Tensor(terms).view()) == binary_form(view), "the text form is lossless");
    require(read_binary(binary_form(view), progress) == terms, "the binary form is lossless");
    require(match_by_merge(view, view) == view.squared_norm, "a merge finds every term");
    require(match_by_filter(view, view) == view.squared_norm, "the filter finds every term");
}

// Returns how many of the three readers accept the bytes.
inline int check_input(std::string_view bytes) {
    Progress progress;
    const auto expand = [&] {
        const Tree tree = parse_tree(bytes, progress);
        const std::size_t leaves = tree.leaves().size();
        const Expansion expansion(tree, leaves <= 6 ? 6 : leaves <= 12 ? 3 : 1);
        std::vector<std::string> terms;
        expansion.visit([&](std::string_view term, double) { terms.emplace_back(term); }, progress);
        require(terms.size() == expansion.subsets(), "each subset gives one term");
        return std::pair(Tensor(expansion.sum(progress).normalize(progress)), terms);
    };
    const auto check_expansion = [&](const std::pair<Tensor, std::vector<std::string>>& expanded) {
        check_tensor(expanded.first);
        require(std::abs(expanded.first.view().squared_norm - 1) < 1e-12, "the length is 1");
        const std::string& term =
            *std::ranges::max_element(expanded.second, {}, &std::string::size);
        const Tree again = parse_tree(term, progress);
        bool found = false;
        Expansion(again, {}).visit([&](std::string_view own, double) { found |= own == term; },
                                   progress);
        require(found, "a term, read as a tree, gives itself");
    };
    return int{accepts(expand, check_expansion)} +
           int{accepts([&] { return Tensor(read_text(bytes, progress)); }, check_tensor)} +
           int{accepts([&] { return Tensor(read_binary(bytes, progress)); }, check_tensor)};
}

}  // namespace quarry::tensor

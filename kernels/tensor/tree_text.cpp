// The syntax of a tree, and the canonical text of its leaves.
#include <algorithm>

#include "kernels/tensor/case_table.h"
#include "kernels/tensor/scanner.h"
#include "kernels/tensor/tree.h"

namespace quarry::tensor {
namespace {

constexpr const char* kTreeHint = "A tree is written like ((american man) ate:2 \"New York\").";
constexpr const char* kQuoteHint =
    "Put a leaf in double quotes if it holds a space, a bracket, a colon or a quote (as \\\").";

// A word processor's quotes would pass for letters, and leave "New York" as two words.
bool is_curly_quote(char32_t code) { return code >= 0x201c && code <= 0x201e; }

bool ends_leaf(char32_t code) { return is_space(code) || code == '(' || code == ')'; }

bool is_in_word(char32_t code) {
    return !ends_leaf(code) && code != ':' && code != '"' && !is_curly_quote(code);
}

// Digits, with any signs and separators: 10, -1.5, 1,000 or 2021-03-04.
bool is_number(std::string_view word) {
    return word.find_first_not_of("0123456789+-.,/") == word.npos &&
           word.find_first_of("0123456789") != word.npos;
}

class Parser {
public:
    Parser(std::string_view text, Progress& progress)
        : in_(text, "tree", progress), progress_(progress) {}

    Tree run() {
        std::vector<std::size_t> brackets;  // the offsets of those that are open
        bool empty = true;                  // whether the innermost node is, so far
        tree_.open();
        for (in_.skip_space(); !in_.at_end(); in_.skip_space()) {
            const std::size_t here = in_.offset();
            if (in_.take('(')) {
                if (brackets.size() == kMaxNesting) {
                    in_.fail(here, concat("brackets are nested more than ", kMaxNesting, " deep"),
                             "Flatten the tree.", sqlstate::statement_too_complex);
                }
                brackets.push_back(here);
                tree_.open();
                empty = true;
            } else if (in_.take(')')) {
                if (brackets.empty()) in_.fail(here, "this bracket closes nothing", kQuoteHint);
                if (empty) in_.fail(brackets.back(), "these brackets are empty", kTreeHint);
                brackets.pop_back();
                tree_.close(progress_);
            } else {
                take_leaf();
                empty = false;
            }
        }
        if (!brackets.empty()) in_.fail(brackets.back(), "this bracket is not closed", kQuoteHint);
        if (empty) in_.fail(in_.offset(), "the tree is empty", kTreeHint);
        tree_.close(progress_);
        return std::move(tree_);
    }

private:
    void take_leaf() {
        if (in_.at(':')) in_.fail(in_.offset(), "a weight must follow a leaf directly", kTreeHint);
        leaf_.clear();
        const std::size_t begin = in_.offset();
        if (in_.at('"')) {
            take_string();
        } else {
            in_.take_while([&](char32_t code) {
                if (!is_in_word(code)) return false;
                append_utf8(leaf_, lower_case(code));
                return true;
            });
            if (in_.at(':') && is_number(leaf_)) refuse_weighted_number(begin);
        }
        const double weight = in_.take(':') ? take_weight() : 1;
        if (!in_.at_end() && is_curly_quote(in_.peek())) {
            in_.fail(in_.offset(), "this quote is curly", "Use straight double quotes.");
        }
        if (!in_.at_end() && !ends_leaf(in_.peek())) {
            in_.fail(in_.offset(), "expected a space or a bracket after a leaf", kQuoteHint);
        }
        tree_.add_leaf(leaf_, weight, progress_);
    }

    // 10:30 is far more often a time than the word 10 with the weight 30.
    [[noreturn]] void refuse_weighted_number(std::size_t begin) {
        constexpr std::size_t kShown = 20;
        in_.take(':');
        const std::string_view rest =
            in_.take_while([](char32_t code) { return code < 0x80 && is_in_word(code); });
        const std::string number = leaf_.substr(0, kShown);
        in_.fail(begin, "a number with a weight must be in double quotes",
                 concat("Write \"", number, ':', rest.substr(0, kShown), "\" for one leaf, or \"",
                        number, "\":", rest.substr(0, kShown),
                        " for a weight. For plain text, use quarry.text_tensor."));
    }

    // A string that could have been written as a word is that word.
    void take_string() {
        const std::size_t begin = in_.offset();
        in_.take('"');
        std::string content;
        bool is_word = true;
        while (true) {
            content += in_.take_while([&](char32_t code) {
                if (code == '"' || code == '\\') return false;
                is_word = is_word && is_in_word(code) && lower_case(code) == code;
                return true;
            });
            if (in_.at_end()) in_.fail(begin, "this quote is not closed", kQuoteHint);
            if (in_.take('\\')) {
                if (!in_.at('"')) {
                    in_.take('\\');
                    content += '\\';
                    continue;
                }
            } else {
                in_.take('"');
            }
            if (!in_.take('"')) break;
            content += '"';
            is_word = false;
        }
        if (is_word && !content.empty()) {
            leaf_ = content;
        } else {
            append_quoted(leaf_, content);
        }
    }

    double take_weight() {
        const std::size_t begin = in_.offset();
        in_.take('+');
        const auto weight =
            number_in<double>(in_.take_while([](char32_t code) { return !ends_leaf(code); }));
        if (!weight || !std::isfinite(*weight) || *weight <= 0) {
            in_.fail(
                begin, "a weight must be a positive float8",
                "Write it like ate:2 or ate:0.5. Put a leaf that holds a colon in double quotes. "
                "For plain text, use quarry.text_tensor.");
        }
        return *weight;
    }

    Scanner in_;
    Progress& progress_;
    Tree tree_;
    std::string leaf_;
};

}  // namespace

Tree parse_tree(std::string_view text, Progress& progress) { return Parser(text, progress).run(); }

void append_quoted(std::string& out, std::string_view text) {
    out += '"';
    for (const char byte : text) {
        if (byte == '"' || byte == '\\') out += '\\';
        out += byte;
    }
    out += '"';
}

char32_t lower_case(char32_t code) {
    if (code < 0x80) return code >= 'A' && code <= 'Z' ? code + ('a' - 'A') : code;
    const auto* run = std::ranges::lower_bound(kCaseRuns, code, {}, &CaseRun::last);
    if (run == kCaseRuns.end() || code < run->first || (code - run->first) % run->stride != 0) {
        return code;
    }
    return run->lower + (code - run->first);
}

}  // namespace quarry::tensor

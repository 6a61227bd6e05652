// The functions that take a tree or a jsonb document.
#include "extension/pg/memory.h"
#include "extension/storage/tensor_datum.h"
#include "extension/tensor/leaves.h"
#include "kernels/tensor/match.h"
#include "kernels/tensor/tree.h"

namespace quarry::tensor {
namespace {

Tree read_tree(Datum datum, Progress& progress) {
    const std::string_view text = utf8_of(datum);
    return parse_utf8([&] { return parse_tree(text, progress); });
}

Tree read_json(Datum datum, Progress& progress) {
    progress.begin("reading", 0);
    JsonbIterator* iterator =
        pg::guard([&] { return JsonbIteratorInit(&DatumGetJsonbP(datum)->root); });
    const pg::Scratch scratch;
    Tree tree;
    std::vector<JsonbIteratorToken> containers;  // how each open one began
    JsonbValue value;
    while (const JsonbIteratorToken token = pg::call(JsonbIteratorNext, &iterator, &value, false)) {
        progress.spend();
        if (token == WJB_BEGIN_ARRAY || token == WJB_BEGIN_OBJECT) {
            if (containers.size() == kMaxNesting) {
                throw Error(
                    sqlstate::statement_too_complex,
                    {.message = concat("document is nested more than ", kMaxNesting, " deep"),
                     .hint = "Flatten the document, or use quarry.document_tensor."});
            }
            containers.push_back(token);
            tree.open();
            continue;
        }
        if (token == WJB_END_ARRAY || token == WJB_END_OBJECT) {
            containers.pop_back();
            tree.close(progress);
        } else {
            const pg::Scratch::Use use(scratch);
            if (token == WJB_KEY) tree.open();
            tree.add_leaf(json_leaf(token, value), 1, progress);
        }
        const bool in_object = !containers.empty() && containers.back() == WJB_BEGIN_OBJECT;
        if (in_object && token != WJB_KEY) tree.close(progress);  // the member
    }
    return tree;
}

struct Input {
    Tree (&read)(Datum, Progress&);
    const char* advice;  // for one that has too many terms
};
constexpr Input kTree{read_tree, " For plain text, use quarry.text_tensor."};
constexpr Input kJson{read_json,
                      " Or use quarry.document_tensor, which grows only as the document does."};

std::optional<int> next_order(pg::Call& call) {
    const pg::Value order = call.next();
    return order ? std::optional(DatumGetInt32(*order)) : std::nullopt;
}

// A tensor keeps no text, so this expands the tree again. Gives each term of `tensor` once.
template <typename Visitor>
void name_terms(const Expansion& expansion, const View& tensor, Progress& progress,
                const Visitor& visitor) {
    const pg::Scratch scratch;
    std::vector<bool> named(tensor.size);
    progress.begin("writing", expansion.subsets());
    expansion.visit(
        [&](std::string_view term, double /*product*/) {
            const std::optional<std::uint32_t> at = find(tensor, hash_of(term));
            if (!at || named[*at]) return;
            named[*at] = true;
            const pg::Scratch::Use use(scratch);
            visitor(term, *at);
        },
        progress);
}

Datum unit_tensor(const Expansion& expansion, Progress& progress) {
    return datum_of(expansion.sum(progress).normalize(progress), progress);
}

// (source, max_order)
Datum make_tensor(pg::Call& call, const char* job, const Input& input) {
    const pg::Value source = call.next();
    if (!source) return null_result(call);
    Work work(job);
    const Tree tree = input.read(*source, work);
    return unit_tensor(Expansion(tree, next_order(call), input.advice), work);
}

// (source, max_order)
Datum list_terms(pg::Call& call, const char* job, const Input& input) {
    pg::Rows rows(call);
    const pg::Value source = call.next();
    if (!source) return pg::Rows::done();
    Work work(job);
    const Tree tree = input.read(*source, work);
    const Expansion expansion(tree, next_order(call), input.advice);
    const View tensor = view_of(unit_tensor(expansion, work));
    name_terms(expansion, tensor, work, [&](std::string_view term, std::uint32_t at) {
        rows.add({pg::text_datum(from_utf8(term)), Float8GetDatum(tensor.coefficients[at])});
    });
    return pg::Rows::done();
}

}  // namespace

QUARRY_FUNCTION(to_tensor) { return make_tensor(call, "to_tensor", kTree); }
QUARRY_FUNCTION(json_tensor) { return make_tensor(call, "json_tensor", kJson); }
QUARRY_FUNCTION(tensor_terms) { return list_terms(call, "tensor_terms", kTree); }
QUARRY_FUNCTION(json_terms) { return list_terms(call, "json_terms", kJson); }

// (a, b, max_order)
QUARRY_FUNCTION(tensor_explain) {
    pg::Rows rows(call);
    const pg::Value a_text = call.next();
    const pg::Value b_text = call.next();
    const std::optional<int> order = next_order(call);
    if (!a_text || !b_text) return pg::Rows::done();
    Work work("tensor_explain");
    const Tree a_tree = read_tree(*a_text, work);
    const Tree b_tree = read_tree(*b_text, work);
    const Expansion a_terms(a_tree, order);
    const Expansion b_terms(b_tree, order);
    const View a = view_of(unit_tensor(a_terms, work));
    const View b = view_of(unit_tensor(b_terms, work));
    name_terms(a_terms, a, work, [&](std::string_view term, std::uint32_t in_a) {
        const std::optional<std::uint32_t> in_b = find(b, a.hashes[in_a]);
        if (!in_b) return;
        const double x = a.coefficients[in_a];
        const double y = b.coefficients[*in_b];
        rows.add({pg::text_datum(from_utf8(term)), Float8GetDatum(x), Float8GetDatum(y),
                  Float8GetDatum(x * y)});
    });
    return pg::Rows::done();
}

}  // namespace quarry::tensor

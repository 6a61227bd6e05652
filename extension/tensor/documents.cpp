// quarry.document_tensor.
#include "extension/pg/memory.h"
#include "extension/tensor/leaves.h"
#include "extension/tensor/words.h"
#include "kernels/core/mix.h"

namespace quarry::tensor {
namespace {

// A path is the hash of the keys that lead to a value. It leaves out the places in arrays, so that
// inserting an element does not change the terms of all that follow.
class DocumentTerms {
public:
    explicit DocumentTerms(Progress& progress) : progress_(progress) {}

    void take(JsonbIteratorToken token, const JsonbValue& value) {
        if (token == WJB_KEY) {
            open_.back().member = mix(open_.back().path, hash_of(json_leaf(token, value)));
        } else if (token == WJB_BEGIN_ARRAY || token == WJB_BEGIN_OBJECT) {
            const Hash path = open_.empty() ? kRoot : open_.back().member;
            const bool is_array = token == WJB_BEGIN_ARRAY;
            if ((is_array ? value.val.array.nElems : value.val.object.nPairs) == 0)
                add_value(path, hash_of(is_array ? "[]" : "{}"), 1);
            if (!open_.empty()) ++open_.back().place;
            open_.push_back({path, path});
        } else if (token == WJB_END_ARRAY || token == WJB_END_OBJECT) {
            open_.pop_back();
        } else {
            add_scalar(token, value);
        }
    }

    // A member that each of many elements repeats must not drown the values that differ.
    std::span<const Term> finish() {
        squares_.transform(
            [](const Term& square) { return std::sqrt(std::log1p(square.coefficient)); },
            progress_);
        return squares_.normalize(progress_);
    }

private:
    static constexpr Hash kRoot = 1;

    // Shares of a value's weight.
    static constexpr double kPath = 0.02;
    static constexpr double kPlace = 0.25;
    static constexpr double kWords = 0.5;

    struct Container {
        Hash path;
        Hash member;              // the path of its next value
        std::uint64_t place = 0;  // of that value
    };

    void add_value(Hash path, Hash value, double share) {
        squares_.add({path, kPath}, progress_);
        squares_.add({mix(path, value), share}, progress_);
    }

    void add_scalar(JsonbIteratorToken token, const JsonbValue& value) {
        const Hash path = open_.back().member;
        const std::string leaf = json_leaf(token, value);
        const Hash hash = hash_of(leaf);
        progress_.spend(leaf.size());
        double share = 1;
        if (value.type == jbvString) {
            share -= add_words(path, {value.val.string.val, std::size_t(value.val.string.len)});
        }
        add_value(path, hash, share);
        if (token == WJB_ELEM)
            squares_.add({mix(mix(path, hash), open_.back().place++), kPlace}, progress_);
    }

    // Strings that differ in case, or in some of their words, still match in part.
    double add_words(Hash path, std::string_view text) {
        const std::string all = words_of(text, WordSplitter::Hyphens::split, progress_);
        const auto count = static_cast<double>(std::ranges::count(all, ' '));
        for (std::size_t at = 0, end = 0; (end = all.find(' ', at)) != all.npos; at = end + 1) {
            const Hash word = hash_of(std::string_view(all).substr(at, end - at));
            squares_.add({mix(path, word), kWords / count}, progress_);
            progress_.spend();
        }
        return count > 0 ? kWords : 0;
    }

    Progress& progress_;
    Sum squares_;
    std::vector<Container> open_;
};

}  // namespace

QUARRY_FUNCTION(document_tensor) {
    Work work("document_tensor");
    JsonbIterator* iterator =
        pg::guard([&] { return JsonbIteratorInit(&DatumGetJsonbP(call[0])->root); });
    const pg::Scratch scratch;
    DocumentTerms terms(work);
    JsonbValue value;
    while (const JsonbIteratorToken token = pg::call(JsonbIteratorNext, &iterator, &value, false)) {
        const pg::Scratch::Use use(scratch);
        work.spend();
        terms.take(token, value);
    }
    return datum_of(terms.finish(), work);
}

}  // namespace quarry::tensor

#include "extension/generate/arrays.h"

#include "extension/generate/evaluator.h"
#include "kernels/generate/vectors.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

constexpr std::int64_t kMaxElements = 1000;

}  // namespace

Term vector(Call& call) {
    const std::int64_t dimensions = call.constant_whole(0);
    const std::int64_t clusters = call.has(1) ? call.constant_whole(1) : 0;
    const double spread = call.has(2) ? call.constant_real(2) : 1;
    checked_mixture(dimensions, call.seed(), clusters, spread);
    return {Type::vector,
            call.builder().add({.op = Op::vector,
                                .kind = Kind::bytes,
                                .numbers = {dimensions, clusters, bits_as<std::int64_t>(spread)},
                                .seed = call.seed()},
                               {}, dimensions * sizeof(float))};
}

bool is_array(const Term& term) {
    return term.type == Type::array ||
           (term.type == Type::datum && pg::call(get_element_type, term.oid) != InvalidOid);
}

Term array(const Terms& terms, Register length, std::vector<Term> elements) {
    terms.unify(elements);
    for (const Term& element : elements) {
        if (element.type >= Type::vector || is_array(element))
            throw mismatch("generated arrays cannot be nested");
    }
    return {.type = Type::array,
            .value = length,
            .elements = std::make_shared<std::vector<Term>>(std::move(elements))};
}

// A range from its start, and without its end.
Term period(Call& call) {
    const Terms& terms = call.terms();
    std::array ends{terms.settled(call.term(0)), call.term(1)};
    ends[1] = terms.operate('+', ends[0], ends[1]);
    Oid range = call.scope().type ? call.scope().type->base : InvalidOid;
    if (range >= FirstGenbkiObjectId || !pg::call(type_is_range, range)) {
        const Type type = ends[1].type == Type::datum ? type_of(ends[1].oid) : ends[1].type;
        range = type == Type::date          ? DATERANGEOID
                : type == Type::timestamp   ? TSRANGEOID
                : type == Type::timestamptz ? TSTZRANGEOID
                                            : NUMRANGEOID;
    }
    for (Term& end : ends)
        end = terms.evaluator().assign(terms, end, {pg::call(get_range_subtype, range), -1});
    Term result = terms.evaluator().call(terms, pg::call(format_type_be, range), ends);
    // A range's constructor takes NULL for no bound, so the end passes its own NULLs on.
    Builder& builder = call.builder();
    result.value =
        builder.mask(result.value, builder.combine(Op::subtract, ends[1].value, ends[1].value));
    return result;
}

// Each place has the element's expression compiled anew, and so has streams of its own.
Term array_of(Call& call) {
    const Count length = count(call, 1, kMaxElements);
    std::vector<Term> elements;
    do {
        elements.push_back(call.term(0));
    } while (elements.size() < length.most && elements.back().type < Type::vector);
    return array(call.terms(), length.value, std::move(elements));
}

}  // namespace quarry::generate

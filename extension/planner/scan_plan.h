// What the planner tells the executor about a scan of a quarry index.
#pragma once

#include "extension/pg/nodes.h"
#include "extension/search/searcher.h"

extern "C" {
#include <catalog/pg_type.h>
#include <nodes/extensible.h>
#include <nodes/makefuncs.h>
#include <utils/builtins.h>
}

namespace quarry::planner {

// The nodes: a scan of one table; one search over such scans, which lie under an Append; the outer
// side of a nested loop, which reads ahead so that its inner side's searches share passes; and a
// scan of a function's result.
extern const CustomScanMethods kScanMethods;
extern const CustomScanMethods kMergeMethods;
extern const CustomScanMethods kBatchMethods;
extern const CustomScanMethods kFunctionMethods;

// Where a condition is evaluated.
enum class Role : std::uint8_t {
    residual,  // on the row; these are the plan's own qual
    pushed,    // by the engine
    implied,   // by the index's predicate
    bound      // on the distance
};

struct ScanPlan {
    struct Settings {
        Oid index = InvalidOid;
        search::Form form = search::Form::distance;
        search::Accuracy accuracy = search::Accuracy::exact;
        bool is_ordered = false;
        bool descends = false;  // the order of the score
        bool wants_nulls = true;
        bool nulls_first = false;
        bool hides_rows = false;  // by row security
        double rows = 0;          // that pass all but the bounds
    };
    struct BoundKind {
        search::Form form;
        bool rises;
    };

    Settings settings;
    std::span<const Role> roles;  // of all conditions, in the order that they may be evaluated in
    std::span<const BoundKind> bound_kinds;

    Node* score = nullptr;  // that it is ordered by, or else that of the first bound
    Node* query = nullptr;
    Node* offset = nullptr;  // of the LIMIT above, if that is known
    Node* count = nullptr;
    List* others = NIL;        // the conditions that are not residual
    List* bound_scores = NIL;  // the two sides of each bound
    List* bound_limits = NIL;

    // Plain C, both.
    void put(CustomScan* plan) const {
        plan->custom_private = NIL;
        for (const auto bytes : {std::as_bytes(std::span(&settings, 1)), std::as_bytes(roles),
                                 std::as_bytes(bound_kinds)}) {
            const text* value = cstring_to_text_with_len(pg::as<char>(bytes.data()),
                                                         static_cast<int>(bytes.size()));
            plan->custom_private = lappend(
                plan->custom_private,
                makeConst(BYTEAOID, -1, InvalidOid, -1, PointerGetDatum(value), false, false));
        }
        plan->custom_exprs = NIL;
        for (void* own : std::initializer_list<void*>{score, query, offset, count, others,
                                                      bound_scores, bound_limits})
            plan->custom_exprs = lappend(plan->custom_exprs, own);
    }
    static ScanPlan of(const Plan* node) {
        const auto* plan = pg::as<CustomScan>(node);
        const auto part = [&]<typename T>(int place, T /*type*/) {
            const Pointer value =
                DatumGetPointer(pg::as<Const>(list_nth(plan->custom_private, place))->constvalue);
            return std::span(pg::as<const T>(VARDATA(value)),
                             (VARSIZE(value) - VARHDRSZ) / sizeof(T));
        };
        const auto expression = [&](int place) {
            return pg::as<Node>(list_nth(plan->custom_exprs, place));
        };
        ScanPlan own{{},
                     part(1, Role()),
                     part(2, BoundKind()),
                     expression(0),
                     expression(1),
                     expression(2),
                     expression(3),
                     pg::as<List>(expression(4)),
                     pg::as<List>(expression(5)),
                     pg::as<List>(expression(6))};
        std::memcpy(&own.settings, part(0, std::byte()).data(), sizeof own.settings);
        return own;
    }
};

inline bool is_node(const Plan* plan, const CustomScanMethods& methods) {
    return IsA(plan, CustomScan) && pg::as<CustomScan>(plan)->methods == &methods;
}

}  // namespace quarry::planner

// Searches of expression trees. They raise PostgreSQL's errors, which may pass through a test.
#pragma once

#include <algorithm>
#include <span>

#include "extension/pg/server.h"

extern "C" {
#include <nodes/nodeFuncs.h>
}

namespace quarry::pg {

// Before 16, a walker has a type that only C can call.
template <typename Visited>
auto as_walker(bool (*walker)(Visited*, void*)) {
#if PG_VERSION_NUM >= 160000
    return walker;
#else
    return reinterpret_cast<bool (*)()>(reinterpret_cast<void (*)()>(walker));
#endif
}

// Whether the test holds for any node of an expression, or of a list of them.
template <typename Test>
bool any_node(void* tree, const Test& test) {
    struct Walk {
        static bool visit(Node* node, void* own) {
            return node != nullptr && ((*static_cast<const Test*>(own))(node) ||
                                       expression_tree_walker(node, as_walker(visit), own));
        }
    };
    return Walk::visit(static_cast<Node*>(tree), const_cast<Test*>(&test));
}

// Whether it holds for a function that this very node calls.
template <typename Test>
bool calls_function(Node* node, const Test& test) {
    return check_functions_in_node(
        node,
        [](Oid function, void* own) -> bool { return (*static_cast<const Test*>(own))(function); },
        const_cast<Test*>(&test));
}

}  // namespace quarry::pg

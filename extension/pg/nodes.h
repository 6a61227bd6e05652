// Searches of expression trees. They raise PostgreSQL's errors, which may pass through a test.
#pragma once

#include <algorithm>
#include <ranges>
#include <span>

#include "extension/pg/server.h"

extern "C" {
#include <catalog/pg_proc_d.h>
#include <nodes/nodeFuncs.h>
#include <utils/lsyscache.h>
}

namespace quarry::pg {

// Between the types of nodes, which start alike.
template <typename T>
T* as(const void* node) {
    return static_cast<T*>(const_cast<void*>(node));
}

// The node as a `Kind`, or null if it is null or of another kind.
#define QUARRY_NODE_IF(Kind, node) ::quarry::pg::if_tagged<Kind>(node, T_##Kind)
template <typename T>
const T* if_tagged(const void* node, NodeTag tag) {
    return node != nullptr && nodeTag(node) == tag ? as<T>(node) : nullptr;
}

// The pointers of a list, which must not grow meanwhile.
template <typename T>
auto items(const List* list) {
    return std::span(list != NIL ? list->elements : nullptr, list_length(list)) |
           std::views::transform([](const ListCell& cell) { return as<T>(cell.ptr_value); });
}

inline Node* without_relabels(Node* node) {
    while (node != nullptr && IsA(node, RelabelType)) node = as<Node>(as<RelabelType>(node)->arg);
    return node;
}

// Before 16, a walker has a type that only C can call.
template <typename Result>
auto as_walker(Result (*walker)(Node*, void*)) {
#if PG_VERSION_NUM >= 160000
    return walker;
#else
    return reinterpret_cast<Result (*)()>(reinterpret_cast<void (*)()>(walker));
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

// A copy, in which each node is what `replace` makes of it, unless that is null.
template <typename Replace>
Node* replace_nodes(void* tree, const Replace& replace) {
    struct Walk {
        static Node* visit(Node* node, void* own) {
            if (node == nullptr) return nullptr;
            Node* other = (*static_cast<const Replace*>(own))(node);
            return other != nullptr ? other : expression_tree_mutator(node, as_walker(visit), own);
        }
    };
    return Walk::visit(static_cast<Node*>(tree), const_cast<Replace*>(&replace));
}

// Whether it holds for a function that this very node calls.
template <typename Test>
bool calls_function(Node* node, const Test& test) {
    return check_functions_in_node(
        node,
        [](Oid function, void* own) -> bool { return (*static_cast<const Test*>(own))(function); },
        const_cast<Test*>(&test));
}

// Whether this very node calls a function that a parallel worker may not.
inline bool calls_leader_only(Node* node) {
    return calls_function(node,
                          [](Oid function) { return func_parallel(function) != PROPARALLEL_SAFE; });
}

}  // namespace quarry::pg

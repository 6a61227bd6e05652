// Brings together the items that have equal keys.
#pragma once

#include <functional>
#include <optional>

#include "extension/itemsets/items.h"

struct Tuplesortstate;
struct TupleTableSlot;

namespace quarry::itemsets {

// A sort, which spills past maintenance_work_mem. A basket's rows mostly come one after another, so
// what is sorted is each such run.
class Grouping {
public:
    // `column` is for messages.
    Grouping(const ValueType& key_type, std::string column);
    Grouping(const Grouping&) = delete;
    Grouping& operator=(const Grouping&) = delete;
    ~Grouping();

    // A run is any words that belong to a key, which comes as its bytes.
    void add(std::string_view key, std::span<const Code> run);

    // Calls receive(run, first) for each run, by key. `first` tells that its key is a new one.
    using Receive = std::function<void(std::span<const Code> run, bool first)>;
    void read(const Receive& receive);

private:
    pg::Storage key_storage_;
    std::unique_ptr<Items> numbers_;  // stand in for the keys of a type that has no order
    ValueType type_;
    pg::Scratch memory_;
    TupleTableSlot* in_ = nullptr;
    TupleTableSlot* out_ = nullptr;
    Tuplesortstate* sort_ = nullptr;
};

}  // namespace quarry::itemsets

// Brings together the items that have equal keys.
#pragma once

#include <functional>
#include <optional>

#include "extension/itemsets/dictionary.h"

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

    void add(Datum key, std::optional<Code> item);

    // Calls receive(items, first) for each run, by key. `first` tells that its key is a new one.
    using Receive = std::function<void(std::span<const Code> items, bool first)>;
    void read(const Receive& receive);

private:
    bool is_current(Datum key) const;
    void make_current(Datum key);
    void end_run();

    std::optional<Dictionary> numbers_;  // stand in for the keys of a type that has no order
    ValueType type_;
    pg::Scratch key_memory_;
    std::optional<Datum> key_;
    std::vector<Code> run_{0};  // a bytea: room for its header, and then the items
    TupleTableSlot* in_ = nullptr;
    TupleTableSlot* out_ = nullptr;
    Tuplesortstate* sort_ = nullptr;
};

}  // namespace quarry::itemsets

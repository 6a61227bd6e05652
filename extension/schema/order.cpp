#include "extension/schema/order.h"

namespace quarry::schema {
namespace {

// The parent, if it is another table that is still to be filled.
Step* pending(const Steps& steps, const Step& child, const ForeignKey& key) {
    Step* parent = steps.of(key.parent);
    return parent != nullptr && parent != &child && !parent->placed ? parent : nullptr;
}

class Ordering {
public:
    explicit Ordering(Steps& steps) : steps_(steps) {}

    void run() {
        while (steps_.order.size() < steps_.all.size()) place(next());
    }

private:
    // How badly a parent's own keys serve to close the cycle, if `opening` is to use its
    // precomputed keys.
    int cost_of_closing(const Step& parent, const ForeignKey& opening) const {
        int cost = 0;
        for (const ForeignKey& key : parent.target.foreign_keys) {
            if (parent.precomputed || pending(steps_, parent, key) == nullptr) continue;
            std::size_t awaited = 0;
            for (const std::size_t position : key.columns) {
                const populate::TargetColumn& column = parent.target.columns[position];
                if (std::ranges::count(opening.parent_columns, column.name) > 0) {
                    ++awaited;
                } else {
                    cost += 1 + (column.not_null ? 2 : 0) + (column.key ? 4 : 0);
                }
            }
            if (awaited == key.columns.size()) cost += 1000;
        }
        return cost;
    }

    // A table whose parents are all filled or, failing that, the best start of a cycle that waits
    // for nothing outside itself.
    Step& next() {
        // One that may aggregate its children goes late, so that their other parents are written.
        for (const bool late : {false, true}) {
            for (Step& step : steps_.all) {
                const auto waits = [&](const ForeignKey& key) {
                    return pending(steps_, step, key) != nullptr;
                };
                if (!step.placed && (late || step.target.children.empty()) &&
                    std::ranges::none_of(step.target.foreign_keys, waits))
                    return step;
            }
        }
        Step* best = nullptr;
        std::pair<std::size_t, int> least;
        for (Step& step : steps_.all) {
            if (step.placed) continue;
            std::set<const Step*> above = ancestors(steps_, step);
            if (!above.contains(&step)) continue;
            std::pair cost(above.size(), 0);
            for (const ForeignKey& key : step.target.foreign_keys) {
                if (const Step* parent = pending(steps_, step, key))
                    cost.second += cost_of_closing(*parent, key);
            }
            if (best == nullptr || cost < least) std::tie(best, least) = std::tuple(&step, cost);
        }
        if (best == nullptr) throw std::logic_error("tables wait for each other without a cycle");
        return *best;
    }

    // Whether other rows refer to all of its columns.
    bool identifies(const Step& step, const ForeignKey& key) const {
        return std::ranges::all_of(key.columns, [&](std::size_t column) {
            return std::ranges::any_of(steps_.all, [&](const Step& child) {
                return std::ranges::any_of(child.target.foreign_keys, [&](const ForeignKey& other) {
                    return steps_.of(other.parent) == &step &&
                           std::ranges::count(other.parent_columns,
                                              step.target.columns[column].name) > 0;
                });
            });
        });
    }

    // Precomputed keys may depend on later tables only through the key's own columns, and those
    // tables' keys are then precomputed too. `path` has the tables that wait for this one so.
    void foresee(Step& parent, const ForeignKey& key, std::vector<const Step*> path) {
        pg::call(check_stack_depth);
        for (const std::string& name : key.parent_columns)
            parent.target.columns[parent.target.position(name)].awaited = true;
        if (std::exchange(parent.precomputed, true)) return;
        path.push_back(&parent);
        for (ForeignKey& own : parent.target.foreign_keys) {
            Step* above = pending(steps_, parent, own);
            if (above == nullptr) continue;
            own.closing = !identifies(parent, own) || std::ranges::count(path, above) > 0;
            if (!own.closing) foresee(*above, own, path);
        }
    }

    void place(Step& step) {
        for (ForeignKey& key : step.target.foreign_keys) {
            Step* parent = pending(steps_, step, key);
            key.ahead = parent != nullptr;
            if (key.ahead) foresee(*parent, key, {});
        }
        step.placed = true;
        steps_.order.push_back(&step);
    }

    Steps& steps_;
};

}  // namespace

std::set<const Step*> ancestors(const Steps& steps, const Step& step) {
    std::set<const Step*> found;
    for (std::vector open{&step}; !open.empty();) {
        pg::check_interrupts();
        const Step* child = open.back();
        open.pop_back();
        for (const ForeignKey& key : child->target.foreign_keys) {
            const Step* parent = pending(steps, *child, key);
            if (parent != nullptr && found.insert(parent).second) open.push_back(parent);
        }
    }
    return found;
}

void put_in_order(Steps& steps) { Ordering(steps).run(); }

}  // namespace quarry::schema

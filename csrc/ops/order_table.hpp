// A hash table from order ids, with open addressing: orders come and go by the million, and none allocates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace ma_core {

class OrderTable {
 public:
  struct Order {
    int64_t id;
    double rank, size;
    bool is_ask;
    bool rests;  // false in a free slot
  };

  // The slot that holds `id`, or the free one where it belongs. It is valid until the next call.
  Order& slot(int64_t id) {
    if (4 * count_ >= slots_.size()) grow();
    size_t at = home(id);
    while (slots_[at].rests && slots_[at].id != id) at = next(at);
    return slots_[at];
  }

  void fill(Order& slot, const Order& order) {
    count_ += !slot.rests;
    slot = order;
  }

  // Later orders that had been pushed past the slot move up, so that no search ends early.
  void erase(Order& slot) {
    size_t hole = &slot - slots_.data();
    const size_t mask = slots_.size() - 1;
    for (size_t at = next(hole); slots_[at].rests; at = next(at)) {
      if (((at - home(slots_[at].id)) & mask) >= ((at - hole) & mask))
        slots_[std::exchange(hole, at)] = slots_[at];
    }
    slots_[hole].rests = false;
    --count_;
  }

  // Keeps the room, unless few orders used it.
  void clear() {
    if (slots_.size() > 1024 * (count_ + 1)) slots_ = std::vector<Order>();
    for (size_t at = 0; count_ && at < slots_.size(); ++at) slots_[at].rests = false;
    count_ = 0;
  }

  const std::vector<Order>& slots() const { return slots_; }

 private:
  size_t next(size_t at) const { return (at + 1) & (slots_.size() - 1); }

  size_t home(int64_t id) const {
    constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
    const uint64_t mixed = static_cast<uint64_t>(id) * kGolden;
    return ((mixed ^ (mixed >> 32)) * kGolden >> 32) & (slots_.size() - 1);
  }

  void grow() {
    const auto old = std::exchange(slots_, std::vector<Order>(slots_.empty() ? 16 : 2 * slots_.size()));
    for (const Order& order : old) {
      if (order.rests) slot(order.id) = order;
    }
  }

  std::vector<Order> slots_;
  size_t count_ = 0;
};

}  // namespace ma_core

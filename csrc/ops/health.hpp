// Whether ticks look like those that a model was trained on, for the live stream and for `predict`.
//
// A column is missing or stuck if it has been so up to the last tick, for long, and for far longer than at
// any time before: so a column that is sparse or slow by nature passes. An input is far if its size is many
// times that of training, where its root mean square was 1.
#pragma once

#include "ops/features.hpp"

namespace ma_core {

constexpr int kUnusual = 4;  // times the longest run or wait before it

struct InputFault {
  std::string input;
  const char* problem;  // "missing", "stuck" or "far"
  std::string detail;
};

// What is wrong at the end of one session's ticks. `state` is the one before them.
std::vector<InputFault> latest_faults(const Features& features, FeatureState state, const TickColumns& ticks);
// What is wrong with half of a table or more. The inputs are worked out for a few stretches only.
std::vector<InputFault> table_faults(const Features& features, const TickColumns& ticks);

}  // namespace ma_core

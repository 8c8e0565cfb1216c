// The squared errors of a batch's forecasts, over the count of labels, and their gradient.
#pragma once

#include "core/view.hpp"

namespace ma_core {

// All are contiguous float32. A NaN in `values` is a missing label, and adds nothing.
struct SquaredLoss {
  View out, values;  // [..., columns]
  View emphasis;     // [columns]: the weight of each in the gradient
  int asked;         // the first so many columns make up the loss and the count
  View gradient;     // written, like out
  View loss;         // written, one number
};

}  // namespace ma_core

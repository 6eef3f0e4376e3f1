#pragma once

#include "validate/verdict/noise.h"

/// A few ties move an output in a few directions, and the runs show which. What is left once those are taken out is
/// rounding, or a fault. So a fault shows even if it is far smaller than the ties.
namespace assay {

/// Whether two results differ by more than the rounding of most networks, as an RMS.
bool may_leave_a_remainder(const Tensor& a, const Tensor& b);

/// What the best combination of the runs leaves of a result's distance from the truth, in units of what the others
/// leave of a run. Both are zero if the output has too few elements to tell.
struct Remainder {
  static Remainder of(const Measurement& measurement, int output, const Tensor& excerpt);

  double over_typical = 0, over_largest = 0;
};

}  // namespace assay

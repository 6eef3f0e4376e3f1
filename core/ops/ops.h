#pragma once

#include "core/op.h"

namespace assay::op {

#define ASSAY_OP(Name) extern const OpDef k##Name;
#include "core/ops/ops.def"
#undef ASSAY_OP

}  // namespace assay::op

// Scaffolding: weak stand-ins, so that the tree links while op families are being written.
#include "core/ops/ops.h"

namespace assay::op {
static void unwritten(Inference&) { fail("this op has no definition yet"); }
#define ASSAY_OP(Name)                              \
  extern const OpDef k##Name __attribute__((weak)); \
  constinit const OpDef k##Name{.name = #Name, .inputs = "x...", .infer = unwritten};
#include "core/ops/ops.def"
}  // namespace assay::op

#pragma once

#include <assay/assay.h>
#include <gmock/gmock.h>

#include <ostream>

namespace assay::api {

inline void PrintTo(const Result& result, std::ostream* out) { *out << '\n' << result.text; }

/// `EXPECT_THAT(assay::api::check("model.onnx"), assay::api::Passes());` A failure shows the whole report.
MATCHER(Passes, "") { return arg.passed(); }

}  // namespace assay::api

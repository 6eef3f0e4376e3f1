#pragma once

#include <string>

namespace assay {

/// "assay 1.2.3": what the files that assay writes name as their maker.
std::string producer_name();

}  // namespace assay

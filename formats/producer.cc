#include "formats/producer.h"

namespace assay {

std::string producer_name() { return "assay " ASSAY_VERSION; }

}  // namespace assay

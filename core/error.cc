#include "core/error.h"

#include <fmt/format.h>

// Other files include only fmt's light header, which declares this but does not define it.
template fmt::appender fmt::formatter<fmt::string_view>::format(const fmt::string_view&, fmt::format_context&) const;

namespace assay {

void fail_formatted(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

}  // namespace assay

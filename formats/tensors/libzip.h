#pragma once

#include <zip.h>

namespace assay {

/// Loads libzip on first use: with OpenSSL behind it, that takes a fifth of the time of a small check.
void* find_in_libzip(const char* function);

}  // namespace assay

/// One of libzip's functions, with its declared type.
#define ASSAY_ZIP(function) reinterpret_cast<decltype(&(function))>(::assay::find_in_libzip(#function))

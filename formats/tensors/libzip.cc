#include "formats/tensors/libzip.h"

#include <dlfcn.h>

#include "core/error.h"

namespace assay {

void* find_in_libzip(const char* function) {
  static void* const library = dlopen(ASSAY_LIBZIP, RTLD_NOW);
  void* address = library != nullptr ? dlsym(library, function) : nullptr;
  if (address == nullptr) fail(".npz files need the library {}, which cannot be loaded", ASSAY_LIBZIP);
  return address;
}

}  // namespace assay

#include "runtime/program.h"

// What every file of the extension includes, and so what is precompiled for it.
#include "kernels/prelude.h"

#include "extension/pg/server.h"

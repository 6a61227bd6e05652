// PostgreSQL's basic headers, made fit for C++. Include further ones after this, in extern "C".
#pragma once

// Before c.h, which turns the names that these declare into macros.
#include <locale>
#include <sstream>
#include <string>

extern "C" {
#include <postgres.h>

#include <fmgr.h>
#include <miscadmin.h>
#include <utils/memutils.h>
#include <utils/rel.h>
#if PG_VERSION_NUM >= 160000
#include <varatt.h>
#endif
}

#undef fprintf
#undef printf
#undef snprintf
#undef sprintf
#undef strerror
#undef vfprintf
#undef vprintf
#undef vsnprintf
#undef vsprintf

// PGDLLEXPORT is empty on 15.
#undef PGDLLEXPORT
#define PGDLLEXPORT __attribute__((visibility("default")))

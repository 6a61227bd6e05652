// What runs when the library is loaded. It starts nothing: the first job does.
#include "extension/client/settings.h"
#include "extension/pg/temp_file.h"
#include "extension/planner/paths.h"
#include "extension/storage/options.h"

extern "C" {

PG_MODULE_MAGIC;

// NOLINTNEXTLINE(bugprone-reserved-identifier): PostgreSQL looks for this name
PGDLLEXPORT void _PG_init() {
    quarry::client::define_settings();
    quarry::index::define_options();
    quarry::planner::install_hooks();
    quarry::pg::TempFile::watch_transactions();
}
}

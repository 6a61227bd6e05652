"""One module for each feature. Each has CASES, and run(db, options, names)."""

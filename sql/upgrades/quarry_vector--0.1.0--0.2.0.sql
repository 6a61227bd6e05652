\echo Use "ALTER EXTENSION quarry_vector UPDATE" to load this file. \quit

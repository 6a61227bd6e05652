\echo Use "ALTER EXTENSION quarry UPDATE" to load this file. \quit

"""Loads the public data of QUARRY_DATA into tables. Each takes a Session and the `data` fixture."""

import csv

TELCO = """customerid text PRIMARY KEY, gender text, seniorcitizen int, partner text,
    dependents text, tenure int, phoneservice text, multiplelines text, internetservice text,
    onlinesecurity text, onlinebackup text, deviceprotection text, techsupport text,
    streamingtv text, streamingmovies text, contract text, paperlessbilling text,
    paymentmethod text, monthlycharges float8, totalcharges float8, churn text"""
PENGUINS = """id int PRIMARY KEY, species text, island text, bill_length_mm float8,
    bill_depth_mm float8, flipper_length_mm int, body_mass_g int, sex text, year int"""
BANK = """id int PRIMARY KEY, class int, variance float8, skewness float8, kurtosis float8,
    entropy float8"""


def _create(db, table, columns, rows, null=None):
    db.run(f"CREATE TABLE {table} ({columns})")
    with db.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for row in rows:
            copy.write_row([None if value == null else value for value in row])
    db.run(f"ANALYZE {table}")


def _csv_rows(path):
    return list(csv.reader(path.read_text().splitlines()))[1:]


def _numbered(rows):
    return ([number, *row] for number, row in enumerate(rows, 1))


def telco(db, data):
    """7,043 customers. The 11 blank totals are NULL."""
    _create(db, "telco", TELCO, _csv_rows(data / "telco.csv"), null=" ")


def penguins(db, data):
    """344 birds. `id` is the place in the file, from 1, and NA is NULL."""
    _create(db, "penguins", PENGUINS, _numbered(_csv_rows(data / "penguins.csv")), null="NA")


def bank(db, data):
    """1,372 banknotes. `id` is the place in the file, from 1."""
    lines = (data / "bank.txt").read_text().splitlines()
    _create(db, "bank", BANK, _numbered(line.split() for line in lines))


def chinook(db, data):
    """Eleven tables with their foreign keys and rows, in the first schema of the search path."""
    db.run((data / "chinook.sql").read_text(encoding="utf-8-sig"))

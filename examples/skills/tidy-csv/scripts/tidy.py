#!/usr/bin/env python3
"""Trims a CSV file's cells, drops its empty and repeated rows, and saves it as NAME.clean.csv."""

import argparse
from pathlib import Path

import pandas as pd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path)
parser.add_argument("--encoding", default="utf-8-sig")
parser.add_argument("--delimiter", help="by default, pandas guesses it")
given = parser.parse_args()

options = {"sep": given.delimiter, "encoding": given.encoding, "engine": "python"}
table = pd.read_csv(given.file, dtype=str, keep_default_na=False, **options).fillna("")
table = table.rename(columns=str.strip).map(str.strip)
filled = table[(table != "").any(axis=1)]
clean = filled.drop_duplicates()
clean.to_csv(target := given.file.with_suffix(".clean.csv"), index=False)
empty, repeated = len(table) - len(filled), len(filled) - len(clean)
print(f"Saved {len(clean)} rows in {target}. Dropped {empty} empty and {repeated} repeated.")

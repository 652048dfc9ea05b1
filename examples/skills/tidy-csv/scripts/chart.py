#!/usr/bin/env python3
"""Charts how many values each column of a clean CSV file has and lacks, as NAME.png."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

file = Path(sys.argv[1])
empty = pd.read_csv(file, dtype=str, keep_default_na=False) == ""
counts = pd.DataFrame({"filled": (~empty).sum(), "empty": empty.sum()})
plt.rcParams["text.parse_math"] = False  # a column's name may have dollar signs
size = (7, 1.5 + 0.3 * len(counts))
axes = counts.iloc[::-1].plot.barh(stacked=True, figsize=size, title=file.name, xlabel="rows")
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.savefig(target := file.with_suffix(".png"), bbox_inches="tight")
print(f"Saved {target}.")

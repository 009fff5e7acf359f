"""Find a motif, with one letter changed at random, anywhere in DNA."""

import numpy as np
from sklearn.model_selection import cross_val_score

from oxsvm import SVC, Kernel

rng = np.random.default_rng(0)
letters, y = rng.choice(list("ACGT"), size=(400, 50)), np.arange(400) % 2
for row in np.flatnonzero(y):
    start = rng.integers(40)
    letters[row, start : start + 10] = list("GATTACAGGC")
    letters[row, start + rng.integers(10)] = rng.choice(list("ACGT"))
sequences = ["".join(row) for row in letters]

for kernel in (Kernel("spectrum", k=5), Kernel("mismatch", k=6), Kernel("gapped_kmer")):
    print(f"{kernel}: accuracy {cross_val_score(SVC(kernel=kernel), sequences, y).mean():.3f}")

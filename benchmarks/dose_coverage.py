"""What share of the true curves lies inside DoseGP's 95% bands, over three seeds?

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/dose_coverage.py

Every test row, arm and dose of the grid counts, whether or not the arm was given at that dose.
"""

import warnings

import numpy as np

from metaite_lab.dose import DoseGP
from metaite_lab.studies import dose_study


def main() -> None:
    warnings.filterwarnings("ignore", "The dose .* is outside")
    for name in ("News-4", "rare arms", "custom"):
        shares, source = [], dose_study().sources[name]
        for seed in range(3):
            d = source.make(seed=seed, **dict(source.settings))
            model = DoseGP(seed=seed).fit(d.X, t=d.t, dose=d.dose, y=d.y)
            low, high = model.curve_interval(d.X_test, doses=d.doses)
            shares.append(np.mean((low <= d.truth) & (d.truth <= high)))
        print(f"{name}: {np.mean(shares):.2f}, from {min(shares):.2f} to {max(shares):.2f}")


if __name__ == "__main__":
    main()

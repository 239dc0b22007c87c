"""Fit the constants `LEVELS` of polyaglm/distribution/jumps.py and print them. Not part of the pipeline.

Pieces are added one at a time, each time trying every shape. A fit minimises the mass of the envelope over what the
pieces leave, by linear programs inside a trust region. tests/test_certificates.py proves whatever is pasted in.
"""

import numpy as np
from scipy.optimize import linprog

HALF_PI2 = np.pi**2 / 2
SLACK = 4e-6  # room on both sides, for the gaps between grid points and for rounding


def intensity(x):
    """R(x) exp(−π²x/2), with R as in jumps.py."""
    n = np.arange(1, 8)[:, None]
    near = np.expm1(HALF_PI2 * x) * np.exp(-HALF_PI2 * x) + 2 * ((-1.0) ** n * np.exp(-n * n / (2 * x))).sum(0)
    far = 2 * np.sqrt(2 * np.pi * x) * np.exp(-4 * HALF_PI2 * (n - 0.5) ** 2 * x).sum(0) - np.exp(-HALF_PI2 * x)
    return np.where(x < 0.16, near, far) / x


def solve(x, powers, rates, decay, weights=None, radius=0.0):
    """The best weights, envelope height and changes of log rate within `radius`, with the rates linearised."""
    target = intensity(x)
    shapes = x[:, None] ** powers * np.exp(-rates * x[:, None]) / target[:, None]
    scale = shapes.max(0)
    slopes = -shapes * rates * x[:, None] * (0 if weights is None else weights)
    columns, envelope = np.hstack([shapes / scale, slopes]), np.exp(-decay * x) / target
    near = envelope < 1e7
    found = linprog(
        np.r_[np.zeros(columns.shape[1]), 1],
        A_ub=np.block([[columns, np.zeros((len(x), 1))], [-columns[near], -envelope[near, None]]]),
        b_ub=np.r_[np.full(len(x), 1 - SLACK), np.full(near.sum(), -1 - SLACK)],
        bounds=[(0, None)] * len(rates) + [(-radius, radius)] * len(rates) + [(0, None)],
    )
    if found.status:
        return np.inf, np.zeros(len(rates)), rates, np.inf
    weights, change, height = np.split(found.x, [len(rates), -1])
    return height[0] / np.sqrt(8 * decay), weights / scale, np.maximum(rates * np.exp(change), 5), height[0]


def refine(x, powers, rates, decay, rounds):
    mass, weights, _, _ = solve(x, powers, rates, decay)
    radius = 0.1
    for turn in range(rounds):
        tried_decay = min(decay * (1.0, 1.1, 1.0, 0.9)[turn % 4], 4.5)
        tried = solve(x, powers, rates, tried_decay, weights, radius)[2]
        new_mass, new_weights, _, _ = solve(x, powers, tried, tried_decay)
        if new_mass < mass:
            mass, weights, rates, decay = new_mass, new_weights, tried, tried_decay
        if turn % 2 == 0:
            radius *= 1.5 if rates is tried else 0.5
    return mass, powers, rates, decay


def main():
    coarse, fine = (np.r_[1e-8, np.linspace(0.01, 4, size) ** 2] for size in (300, 8000))
    _, powers, rates, decay = refine(coarse, np.array([0.0, 1]), np.array([5.2, 10]), 3.0, 60)
    while len(powers) <= 5:
        _, powers, rates, decay = refine(coarse, powers, rates, decay, 300)
        rates, decay = rates.round(6), round(decay, 3)
        mass, weights, _, height = solve(fine, powers, rates, decay)
        pieces = tuple((float(f"{w:.9g}"), int(k), float(r)) for w, k, r in zip(weights, powers, rates, strict=True))
        print(f"Level({height:.6g}, {decay}, {pieces}),  # {mass:.2g} proposals per unit b", flush=True)
        starts = [(k, max(k, 0.3) / peak + 5) for k in range(9) for peak in (0.02, 0.06, 0.15, 0.5, 2)]
        fits = [refine(coarse, np.r_[powers, k], np.r_[rates, rate], decay, 24) for k, rate in starts]
        _, powers, rates, decay = min(fits, key=lambda fit: fit[0])


if __name__ == "__main__":
    main()

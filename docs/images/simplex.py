"""Draw simplex.png: one row's credal set, as the product computes it."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import ConvexHull

import batchcredal
from batchcredal.decide.members import Members
from batchcredal.decide.ranking import kept_count, rank_members

DISCARD = 0.4
NAMES = np.array(["A", "B", "C"])
CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])

members = np.random.default_rng(1).dirichlet([4.4, 3.8, 1.8], (1, 30))
kept = rank_members(Members.from_probabilities(members), "sqeuclidean").keep(kept_count(30, DISCARD)).ids
points = members[0] @ CORNERS
credal_set = NAMES[batchcredal.credal_sets(members, DISCARD)[0]]

figure, axes = plt.subplots(figsize=(6.4, 5), layout="constrained")
axes.fill(*CORNERS.T, fill=False)
for k, name in enumerate(NAMES):
    midpoint = (CORNERS[k] + CORNERS[k - 1]) / 2
    axes.plot(*np.transpose([midpoint, CORNERS.mean(axis=0)]), "k:", linewidth=1)
    axes.text(*(CORNERS[k] + [0, 0.02 if name == "C" else -0.04]), f"{name} is certain", ha="center")
axes.fill(*points[kept][ConvexHull(points[kept]).vertices].T, alpha=0.25, label="hull of the vertices")
axes.plot(*points[kept].T, "C0o", markersize=4, label="kept member")
axes.plot(*np.delete(points, kept, axis=0).T, "x", color="grey", label="discarded member")
axes.plot(*(batchcredal.reference_points(members) @ CORNERS).T, "C3*", markersize=12, label="reference point")
axes.set(aspect="equal", title=f"With discard {DISCARD}, the credal set is {' or '.join(credal_set)}")
axes.margins(y=0.08)
axes.axis("off")
axes.legend(loc="upper right", frameon=False, fontsize=9)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)

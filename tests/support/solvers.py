"""Reference points from scipy's general solvers, one row at a time. It shares no code with the product."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import rel_entr

POWERS = {"l1": 1, "euclidean": 2, "chebyshev": np.inf}


def power_of(distance):
    return POWERS.get(distance) or float(distance.split(":")[1])


def distances(point, members, distance):
    """From the point to each member."""
    point, members = np.asarray(point), np.asarray(members)
    if distance == "sqeuclidean":
        return ((members - point) ** 2).sum(axis=1)
    if distance == "inner_product":
        return 1 - members @ point
    if distance == "kl":
        return rel_entr(point, np.maximum(members, 1e-10)).sum(axis=1)
    if distance == "jensen_shannon":
        middle = (members + point) / 2
        return (rel_entr(point, middle) + rel_entr(members, middle)).sum(axis=1) / 2
    return np.linalg.norm(members - point, power_of(distance), axis=1)


def solve(members, distance, tolerance=1e-14):
    """Members that agree are counted once, and gradients are exact, as a careful user would have it."""
    members, counts = np.unique(members, axis=0, return_counts=True)
    weights = counts / counts.sum()
    if distance in ("l1", "chebyshev"):
        point = linear_program(members, weights, distance)
    else:
        point = minimize(
            _value_and_gradient,
            weights @ members,
            args=(members, weights, distance),
            jac=True,
            method="SLSQP",
            bounds=[(1e-15, 1)] * members.shape[1],
            constraints={"type": "eq", "fun": lambda p: p.sum() - 1, "jac": np.ones_like},
            options={"ftol": tolerance, "maxiter": 500},
        ).x
    return point.clip(min=0) / point.clip(min=0).sum()


def _value_and_gradient(point, members, weights, distance):
    values, differences = distances(point, members, distance), point - members
    if distance == "sqeuclidean":
        gradients = 2 * differences
    elif distance == "inner_product":
        gradients = -members
    elif distance == "kl":
        gradients = np.log(point / np.maximum(members, 1e-10)) + 1
    elif distance == "jensen_shannon":
        gradients = np.log(2 * point / (point + members)) / 2
    else:
        relative = np.abs(differences) / np.maximum(values, 1e-300)[:, None]
        gradients = np.sign(differences) * relative ** (power_of(distance) - 1)
    return weights @ values, weights @ gradients


def linear_program(members, weights, distance):
    """The variables are the point, then a bound on each |difference|: one for each member, or for each class too."""
    count, classes = members.shape
    each_class = sparse.kron(np.ones((count, 1)), sparse.eye(classes))
    if distance == "chebyshev":
        bounds, costs = sparse.kron(sparse.eye(count), np.ones((classes, 1))), weights
    else:
        bounds, costs = sparse.eye(count * classes), np.repeat(weights, classes)
    return linprog(
        np.r_[np.zeros(classes), costs],
        A_ub=sparse.bmat([[each_class, -bounds], [-each_class, -bounds]]),
        b_ub=np.r_[members.ravel(), -members.ravel()],
        A_eq=[np.r_[np.ones(classes), np.zeros(len(costs))]],
        b_eq=[1],
    ).x[:classes]


def best_margin(margins):
    """The most by which a mix of the rows can be ahead in every column."""
    count, rivals = np.shape(margins)
    result = linprog(
        np.r_[np.zeros(count), -1],
        A_ub=np.c_[-np.transpose(margins), np.ones(rivals)],
        b_ub=np.zeros(rivals),
        A_eq=[np.r_[np.ones(count), 0]],
        b_eq=[1],
        bounds=[(0, None)] * count + [(None, None)],
    )
    return -result.fun

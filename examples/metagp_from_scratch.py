"""MetaGP from scratch: learn a prior over the arms' curves, then adapt to them by Bayes' rule.

Each arm's curve is a shared curve plus one of its own. So 300 untreated patients teach the shape,
and the 20 on a drug need only tell how it differs. metagp.py adds many covariates, and large data.
"""

import autograd.numpy as np
import matplotlib.pyplot as plt
from autograd import grad
from numpy import ndarray as Array

Prior = dict[str, float]  # three variances and a length, as logarithms so that they stay positive


def rbf(a: Array, b: Array, length: float) -> Array:
    return np.exp(-((a[:, None] - b) ** 2) / (2 * length**2))


def kernel(prior: Prior, x1: Array, t1: Array, x2: Array, t2: Array) -> Array:
    """The shared curve links any two rows. An arm's own curve links that arm's rows alone."""
    same_arm = t1[:, None] == t2
    variance = np.exp(prior["shared"]) + same_arm * np.exp(prior["own"])
    return variance * rbf(x1, x2, np.exp(prior["length"]))


def outcome_covariance(prior: Prior, x: Array, t: Array) -> Array:
    return kernel(prior, x, t, x, t) + np.exp(prior["noise"]) * np.eye(len(x))


def surprise(prior: Prior, x: Array, t: Array, y: Array) -> Array:
    """The negative log marginal likelihood: ½·yᵀC⁻¹y + ½·log det C + ½·n·log 2π."""
    C = outcome_covariance(prior, x, t)
    misfit = y @ np.linalg.solve(C, y)
    _, log_det = np.linalg.slogdet(C)
    return (misfit + log_det + len(y) * np.log(2 * np.pi)) / 2


def learn_prior(x: Array, t: Array, y: Array) -> Prior:
    """The outer loop: gradient descent on the negative log marginal likelihood."""
    prior = {"shared": 0.0, "own": 0.0, "length": 0.0, "noise": 0.0}
    lr = 2 / len(y)  # the loss grows with the rows, so the step must shrink
    for _ in range(100):
        gradient = grad(surprise)(prior, x, t, y)
        prior = {name: prior[name] - lr * gradient[name] for name in prior}
    return prior


def effect_posterior(prior: Prior, x: Array, t: Array, y: Array, new: Array) -> tuple[Array, Array]:
    """The inner loop, in one solve: the mean and variance of the effect at each new x."""
    treated = kernel(prior, new, np.ones(len(new)), x, t)
    untreated = kernel(prior, new, np.zeros(len(new)), x, t)
    K_new = treated - untreated  # the covariance of the effects with the seen outcomes
    before = 2 * np.exp(prior["own"])  # in an effect, the shared curve cancels and two own remain
    weights = np.linalg.solve(outcome_covariance(prior, x, t), K_new.T).T  # each row is C⁻¹k*
    return weights @ y, before - np.sum(weights * K_new, axis=1)  # each sum is k*ᵀC⁻¹k*


def true_effect(x: Array) -> Array:
    return 3 * np.exp(-((x + 1) ** 2) / 1.5) - 0.5


def main(seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    x = np.append(rng.uniform(-3, 3, 300), rng.uniform(-3, 1.5, 20))  # no drug above x = 1.5
    t = np.repeat([0, 1], [300, 20])
    y = 2 * np.sin(1.5 * x) + x / 2 + t * true_effect(x) + rng.normal(0, 0.4, 320)

    grid = np.linspace(-3, 3, 200)
    mean, variance = effect_posterior(learn_prior(x, t, y), x, t, y, grid)
    # The rival, a T-learner: the gap between two lines is a line, with these two coefficients.
    gap_of_lines = np.polyfit(x[t == 1], y[t == 1], 1) - np.polyfit(x[t == 0], y[t == 0], 1)

    print("Root mean square error of a patient's effect:")
    for name, found in [("a line for each arm", np.polyval(gap_of_lines, grid)), ("MetaGP", mean)]:
        print(f"{name:>19}: {np.sqrt(np.mean((found - true_effect(grid)) ** 2)):.2f}")
        plt.plot(grid, found, label=name)

    half = 1.96 * np.sqrt(variance)
    plt.fill_between(grid, mean - half, mean + half, color="C1", alpha=0.2, label="95% interval")
    plt.plot(grid, true_effect(grid), "k--", label="the truth")
    plt.title("The interval widens past x = 1.5, where nobody had the drug")
    plt.xlabel("x")
    plt.ylabel("effect of the drug")
    plt.legend()
    plt.show()


if __name__ == "__main__":
    main()

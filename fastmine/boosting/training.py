"""The boosting loop: gradients, a tree for each output, and the test for early stopping."""

import math
from collections.abc import Callable

import numpy as np

from fastmine.boosting.learner import WEIGHT_UNIT, TreeLearner
from fastmine.boosting.losses import Objective, link_of, power_of_two_above
from fastmine.boosting.params import BoostingParams
from fastmine.boosting.trees import ListedTree, list_tree, set_leaf_values
from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine_kernels.boosting import losses
from fastmine_kernels.boosting.histograms import GRADIENT_BITS, HESSIAN_BITS
from fastmine_kernels.boosting.preorder import COUNT, GAIN, VALUE
from fastmine_kernels.boosting.quantiles import FIRST_SHIFT

_MIN_HESSIAN = 1e-3  # of a leaf, in typical rows' weights
_EXACT_BITS = 53
# On real tables, a loss that still falls by so much after this share of the iterations seldom rises before their end.
_STEEP_FALL, _VALIDATED_SHARE = 0.01, 0.4

Scorer = Callable[[list[ListedTree]], list[float]]  # of the trees so far: on training rows, and on any held out


class Booster:
    """`n_rows` counts the rows of the table. `weight_scale` is a power of two that brings every weight to 1 or less."""

    def __init__(
        self,
        learner: TreeLearner,
        objective: Objective,
        params: BoostingParams,
        n_rows: int,
        weight_scale: float,
        seed: int,
    ) -> None:
        self.learner, self.objective, self.params, self.seed = learner, objective, params, seed
        self.trees: list[ListedTree] = []
        settings = self._row_settings = learner.settings[0]
        settings["loss"], settings["quantile"] = objective.code, objective.quantile
        settings["y_scale"], settings["weight_scale"] = objective.y_scale, weight_scale
        settings["subsample"] = params.subsample
        self._weight_sums = learner.sum_weights() * WEIGHT_UNIT
        typical_weight = self._weight_sums.sum() / n_rows
        l2 = np.full(len(objective.baseline), params.l2_regularization * weight_scale / objective.hessian_unit)
        self._l2 = np.maximum(l2, objective.least_l2 * typical_weight).tolist()
        self._min_hessian = _MIN_HESSIAN * objective.typical_hessian * typical_weight
        self._gradient_bits = min(GRADIENT_BITS, _EXACT_BITS - n_rows.bit_length())
        self._hessian_bits = min(HESSIAN_BITS, self._gradient_bits)

    def run(
        self, first_iteration: int, scores: list[list[float]] | None, scorer: Scorer | None, may_use_all_rows: bool
    ) -> None:
        """Stops early if there is a list of `scores`, which it extends. Without a scorer, they are minus the loss.

        If it `may_use_all_rows`, and overfitting is far off, it learns from the held-out rows too and stops scoring.
        """
        params = self.params
        self._row_settings["sums_loss"] = scores is not None and scorer is None
        # Against a small target's losses, `tol` itself would be huge.
        tol = params.tol * (1.0 if scorer else min(1.0, self.objective.loss_unit))
        decisive = math.ceil(_VALIDATED_SHARE * params.max_iter) if may_use_all_rows else None
        with progress("boosting", params.max_iter - first_iteration, verbose=params.verbose) as advance:
            for iteration in range(first_iteration, params.max_iter + 1):
                if iteration == params.max_iter and scores is None:
                    break
                totals = self.learner.compute_gradients()
                if scores is not None and (iteration > first_iteration or not scores):
                    scores.append(scorer(self.trees) if scorer else self._scores(totals[-2:]))
                    if iteration == params.max_iter or _has_stalled(scores, params.n_iter_no_change, tol):
                        break
                    if iteration == decisive and _is_still_learning(scores, link_of(params.loss, 1)):
                        self.learner.use_all_rows()
                        scores, self._row_settings["sums_loss"] = None, False
                        totals = self.learner.compute_gradients()
                if iteration < params.max_iter:
                    self._add_trees(iteration, totals[:-2].view(np.float64).tolist())
                    advance(1)

    def _scores(self, sums: np.ndarray) -> list[float]:
        """They stay finite where a huge target's losses would not."""
        totals = (sums * [losses.COARSE_UNIT, losses.FINE_UNIT]).sum(axis=1).tolist()
        unit = min(self.objective.loss_unit, 1e300)
        return [
            -total / weight * unit for total, weight in zip(totals, self._weight_sums.tolist(), strict=True) if weight
        ]

    def _add_trees(self, iteration: int, largest: list[list[float]]) -> None:
        """`largest` holds each output's largest gradient and hessian."""
        if not all(math.isfinite(sum(pair)) for pair in largest):
            raise ValueError(f"Boosting diverged in iteration {iteration}. Lower the learning_rate.")
        is_random = self.params.subsample < 1 or self.params.max_features < 1
        if is_random:
            keys = np.random.SeedSequence([self.seed, iteration]).generate_state(len(largest) + 1, np.uint64)
            self._row_settings["sample_key"] = keys[-1]
        for output, (gradient, hessian) in enumerate(largest):
            threads.heed_interrupt()
            if is_random:
                self.learner.tree.settings["key"] = keys[output]
            self._add_tree(output, gradient, hessian)

    def _add_tree(self, output: int, largest_gradient: float, largest_hessian: float) -> None:
        learner, objective = self.learner, self.objective
        gradient_scale = 2.0**self._gradient_bits / power_of_two_above(largest_gradient)
        hessian_scale = 2.0**self._hessian_bits / power_of_two_above(largest_hessian)
        for_rows, for_tree = self._row_settings, learner.tree.settings[0]
        for_rows["output"], for_rows["square_scale"] = output, 2.0**-self._gradient_bits
        for_rows["gradient_scale"], for_rows["hessian_scale"] = gradient_scale, hessian_scale
        for_tree["l2"] = min(self._l2[output] * hessian_scale, 1e60)  # or its cube would overflow
        for_tree["min_hessian"] = self._min_hessian * hessian_scale
        for_tree["square_unit"] = 2.0**self._gradient_bits
        learner.grow()

        tree = list_tree(learner.tree, learner.binning)
        values = tree.nodes[:, VALUE]
        tree.nodes[:, GAIN] *= hessian_scale / gradient_scale**2
        tree.nodes[0, COUNT] = max(tree.nodes[0, COUNT], 1)  # a sample may be empty
        if len(values) == 1:  # as in scikit-learn, a tree without a split adds nothing
            values[:] = 0
        elif objective.code == losses.PINBALL:
            set_leaf_values(tree.nodes, self._leaf_quantiles(len(values)), self.params.monotonic)
        else:
            values *= hessian_scale / gradient_scale
            if objective.max_step < math.inf:
                values.clip(-objective.max_step, objective.max_step, out=values)
        values *= self.params.learning_rate * objective.step_unit
        learner.add_tree(tree)
        self.trees.append(tree)

    def _leaf_quantiles(self, n_nodes: int) -> np.ndarray:
        """By position: the least residual that, with those below it, has the quantile's share of the leaf's weight."""
        prefixes, wanted, nodes = np.zeros(n_nodes, np.int64), np.empty(0), np.arange(n_nodes)
        for shift in range(FIRST_SHIFT, -1, -8):
            sums = self.learner.count_residuals(prefixes, shift)
            running = sums.cumsum(axis=1)
            if shift == FIRST_SHIFT:
                wanted = np.ceil(running[:, -1] * self.objective.quantile).astype(np.int64)
                is_empty = wanted == 0
            digits = (running >= wanted[:, None]).argmax(axis=1)
            wanted -= running[nodes, digits] - sums[nodes, digits]
            prefixes = prefixes << 8 | digits
        bits = np.where(prefixes >> 31, prefixes & 0x7FFFFFFF, ~prefixes).astype(np.int32)
        return np.where(is_empty, 0, bits).view(np.float32).astype(np.float64)


def _is_still_learning(scores: list[list[float]], link: str) -> bool:
    """Whether the held-out loss has fallen steeply over the last quarter of the iterations."""
    first, before, last = scores[0][-1], scores[(len(scores) - 1) * 3 // 4][-1], scores[-1][-1]
    scale = last - first if link == "log" else -last  # those losses have no natural zero
    return last - before > _STEEP_FALL * abs(scale)


def _has_stalled(scores: list[list[float]], patience: int, tol: float) -> bool:
    """Whether none of the last `patience` scores beats the one before them. A NaN is no reason to stop."""
    if len(scores) <= patience:
        return False
    earlier, *recent = (own[-1] for own in scores[-patience - 1 :])
    return all(score <= earlier + tol for score in recent)

"""Optuna's tree-structured Parzen estimator, built anew from the trials in each request."""

import math
from collections.abc import Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from agentloop.events.design import DesignRequest, Trial
from agentloop.llm.space import Retracing, Space, span, value_at
from agentloop.spec.algorithm import AlgorithmSpec
from agentloop.spec.catalogue import Parameter


class _Suggesting:
    def __init__(self, trial: optuna.Trial) -> None:
        self._trial = trial

    def word(self, path: str, options: Sequence[str]) -> str:
        return self._trial.suggest_categorical(path, options)

    def number(self, name: str, path: str, parameter: Parameter) -> float:
        return value_at(parameter, self._trial.suggest_float(name, *span(parameter)))


def _told(space: Space, trial: Trial) -> optuna.trial.FrozenTrial:
    """A failed training counts as the worst. Optuna would otherwise learn nothing from it."""
    space.draw(made := Retracing(trial.spec))
    distributions: dict[str, BaseDistribution] = {
        **{name: CategoricalDistribution(options) for name, (_, options) in made.words.items()},
        **{name: FloatDistribution(*span(parameter)) for name, (_, parameter) in made.positions.items()},
    }
    return optuna.trial.create_trial(
        params={name: value for name, (value, _) in (made.words | made.positions).items()},
        distributions=distributions,
        value=math.inf if trial.score is None else trial.score,
    )


def tpe_draws(request: DesignRequest) -> Iterator[AlgorithmSpec]:
    space = Space(request.facts, request.budget.denied, request.budget.activations)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Generation zero is its start-up: Optuna's own ten random trials would be half of a small search.
    # With some forty choices and a few dozen trials, a joint model learns no faster than one for each choice.
    sampler = optuna.samplers.TPESampler(seed=request.seed, n_startup_trials=1, multivariate=False)
    study = optuna.create_study(sampler=sampler)
    study.add_trials([_told(space, trial) for trial in request.trials])
    while True:
        asked = study.ask()
        yield space.draw(_Suggesting(asked))
        # It was not usable. Left untold, TPE can go on drawing its like for ever.
        study.tell(asked, math.inf)

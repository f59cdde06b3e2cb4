"""One fit: the method proposes, validation chooses, and only then is the test split's truth read."""

from collections.abc import Callable
from dataclasses import dataclass

from cmc_eval.errors import InputError
from cmc_eval.methods.base import AnyMethod, Ballot, Candidate, Plan
from cmc_eval.results.sections import Section
from cmc_eval.runtime.processes import Processes
from cmc_eval.splits.examples import Examples
from cmc_eval.targets.base import Outcome


@dataclass(frozen=True)
class Trial:
    """By layer, shallow to deep."""

    selected: str
    best: dict[str, Candidate]
    validated: dict[str, Outcome]
    tested: dict[str, Outcome]
    sections: list[Section]

    @property
    def outcome(self) -> Outcome:
        return self.tested[self.selected]


def run_trial(method: AnyMethod, plan: Plan, test: Examples, *, with_sections: bool) -> Trial:
    processes = method.job.runtime.processes
    if method.is_collective:
        return _run(method, plan, test, with_sections, processes)
    return processes.on_main(lambda: _run(method, plan, test, with_sections, Processes()))


def _run(method: AnyMethod, plan: Plan, test: Examples, with_sections: bool, processes: Processes) -> Trial:
    job, target = method.job, method.target

    def judged(candidates: dict[str, Candidate], examples: Examples, taught: Examples) -> dict[str, Outcome]:
        blind = examples.without_truth()
        with job.timed("scoring"):
            return processes.on_main(
                lambda: {
                    layer: target.judge(examples, each.predict(blind), taught) for layer, each in candidates.items()
                }
            )

    ballot = Ballot(target, plan, processes)
    with job.timed("fitting"):
        method.propose(plan, ballot)
        best = _survivors(ballot, method.layers, job.note)
        validated = {} if plan.validation is None else judged(best, plan.validation, plan.fitting)
        merits = {layer: target.merit(outcome) for layer, outcome in validated.items()}
        selected = max(reversed(merits), key=merits.__getitem__, default=method.layers[-1])  # of equals, the deepest
        best = {layer: method.refit(plan, candidate) for layer, candidate in best.items()}
    tested, sections = judged(best, test, plan.train), []
    if with_sections:
        sections = processes.on_main(lambda: target.sections(test, tested[selected], best[selected].predict))
    return Trial(selected, best, validated, tested, sections)


def _survivors(ballot: Ballot, layers: tuple[str, ...], note: Callable[[str], None]) -> dict[str, Candidate]:
    if lost := [layer for layer in layers if layer not in ballot.best]:
        raise InputError(f"Every head of layer {lost[0]} diverged. Give smaller --learning-rates.")
    if ballot.diverged:
        note(f"These heads diverged and dropped out: {', '.join(sorted(ballot.diverged))}.")
    return {layer: ballot.best[layer] for layer in layers}

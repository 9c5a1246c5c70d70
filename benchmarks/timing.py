"""Interleaved timing of several functions, for a machine whose speed varies."""

import statistics
import time
from collections.abc import Callable, Mapping


def time_side_by_side(
    candidates: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    seconds: float = 0.15,
    summarize_rounds: Callable[[list[float]], float] = statistics.median,
) -> dict[str, float]:
    """Return each candidate's time in ms, from its median in each round.

    Rounds interleave the candidates, to cancel drift.
    """
    samples: dict[str, list[float]] = {name: [] for name in candidates}
    for run in candidates.values():
        run()
    for _ in range(rounds):
        for name, run in candidates.items():
            time.sleep(0.02)  # Lets the previous library's threads leave their spin-wait.
            times: list[float] = []
            while sum(times) < seconds:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            samples[name].append(statistics.median(times))
    return {name: 1e3 * summarize_rounds(times) for name, times in samples.items()}

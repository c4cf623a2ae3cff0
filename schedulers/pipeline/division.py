"""How many layers each stage gets."""

import math
from collections.abc import Callable, Iterator
from itertools import permutations

from trainbed.schedulers.pipeline.layers import Division, Layer, Model
from trainbed.schedulers.pipeline.scheduling import choose
from trainbed.schedulers.pipeline.timeline import play

_BUDGET = 300_000  # passes on the timeline for one search: counted and not timed, so that every machine agrees
_SET_UP = 10  # passes that cost as much as preparing one part
_HALVINGS = 30

_Fits = Callable[[int, int, int, float], bool]  # of a part, its first layer, its end and a level


def even(model: Model) -> Division:
    """Spare layers go to the late parts, which hold the fewest microbatches, but to the last one last."""
    each, spare = divmod(model.layers, model.parts)
    larger = range(model.parts - 1 - spare, model.parts - 1)
    return tuple(each + 1 if part in larger else each for part in range(model.parts))


def balanced(model: Model) -> Division:
    """The least compute on the busiest part, whatever memory it needs."""

    def fits(part: int, first: int, end: int, level: float) -> bool:
        return all(span.forward + span.backward <= level for _, span in _spans(model, part, first, end))

    return _lowest_level(model, fits, _all_compute(model)) or even(model)


def memory_aware(model: Model, schedule: str, take_turns: bool) -> Division:
    """JEEVES's second part. Closed forms give the starts; moves of one layer are then scored on the timeline.

    If no division fits, this is one that comes close.
    """
    passes = model.parts * (2 * model.microbatches + _SET_UP)
    take_turns = take_turns and 50 * passes * len(model.devices) <= _BUDGET
    scores: dict[Division, tuple[int, int]] = {}

    def time(division: Division) -> int:
        if schedule == "jeeves" and passes > _BUDGET / 10 and division != even(model):
            return play(model.problem(division), None, False, False).time  # the rule alone, which is quicker
        return choose(schedule, model.problem(division), take_turns).timeline.time

    def score(division: Division) -> tuple[int, int]:
        if division not in scores:
            lack = sum(shortfall.bytes for shortfall in model.shortfalls(division))
            scores[division] = lack, 0 if lack else time(division)
        return scores[division]

    most = _BUDGET // (passes * (len(model.devices) if take_turns else 1))
    starts = (even(model), balanced(model), _least_memory(model), _steadiest(model))
    for current in sorted(dict.fromkeys(filter(None, starts)), key=score):
        moves = _moves(model, current)
        while len(scores) < most:
            other = next(moves, None)
            if other is None:
                break
            if score(other) < score(current):
                current, moves = other, _moves(model, other)
    return min(scores, key=score)


def _moves(model: Model, division: Division) -> Iterator[Division]:
    """From the busiest parts to the idlest first."""
    first, compute = 0, []
    for part, count in enumerate(division):
        compute.append(max(span.forward + span.backward for _, span in _spans(model, part, first, first + count)))
        first += count
    moves = permutations(range(model.parts), 2)
    for _, giver, taker in sorted((compute[taker] - compute[giver], giver, taker) for giver, taker in moves):
        if division[giver] > 1:
            moved = list(division)
            moved[giver] -= 1
            moved[taker] += 1
            yield tuple(moved)


def _least_memory(model: Model) -> Division | None:
    def fits(part: int, first: int, end: int, level: float) -> bool:
        held = model.least_held(part % model.stages)
        spans = _spans(model, part, first, end)
        return all(model.chunks * span.state + held * span.activations <= level * memory for memory, span in spans)

    return _lowest_level(model, fits, 1e6)


def _steadiest(model: Model) -> Division | None:
    """The shortest period at which every stage can both compute a microbatch and hold all that are under way."""
    if model.chunks > 1:
        return None
    devices = model.devices[0]  # the first replica stands for all
    outputs = [devices[0].layers[0].output] * (model.parts - 1)
    down, up = model.ways.hops(outputs)[0]
    trips = [sum(max(h.transfer, h.occupancy) + h.latency for h in pair) for pair in zip(down, up, strict=True)]

    def fits(part: int, first: int, end: int, period: float) -> bool:
        rest = devices[part].span(first, model.layers)
        held = min(math.ceil((rest.forward + rest.backward + sum(trips[part:])) / period), model.microbatches)
        return all(
            span.forward + span.backward <= period and span.state + held * span.activations <= memory
            for memory, span in _spans(model, part, first, end)
        )

    return _lowest_level(model, fits, _all_compute(model) + sum(trips))


def _lowest_level(model: Model, fits: _Fits, highest: float) -> Division | None:
    low, high, best = 0.0, highest + 1, _fill(model, fits, highest + 1)
    if not best:
        return None
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if division := _fill(model, fits, middle):
            high, best = middle, division
        else:
            low = middle
    return best


def _fill(model: Model, fits: _Fits, level: float) -> Division | None:
    """Each part in turn takes what it can, and leaves a layer for each later one."""
    first, division = 0, []
    for part in range(model.parts):
        end, last = first, model.layers - (model.parts - 1 - part)
        while end < last and fits(part, first, end + 1, level):
            end += 1
        if end == first:
            return None
        division.append(end - first)
        first = end
    return tuple(division) if first == model.layers else None


def _spans(model: Model, part: int, first: int, end: int) -> Iterator[tuple[int, Layer]]:
    """On each kind of device that some replica has for this part, with its memory."""
    for device in dict.fromkeys(devices[part % model.stages] for devices in model.devices):
        yield device.memory, device.span(first, end)


def _all_compute(model: Model) -> int:
    spans = (span for part in range(model.stages) for _, span in _spans(model, part, 0, model.layers))
    return max(span.forward + span.backward for span in spans)

"""Chooses the shards that stay on the device when not all can."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from calotype.compiler.schedule import Order
from calotype.compiler.shards import Shard
from calotype.compiler.steps import Step, Value

#: About as many operations as a GPU does while one byte crosses its bus.
_OPERATIONS_A_BYTE = 4096
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Use(NamedTuple):
    """What every run asks of each shard."""

    nbytes: Counter[Shard]
    operations: Counter[Shard]


def use_of(order: Order, holders: Mapping[Value, Shard]) -> Use:
    use = Use(Counter(), Counter())
    for value in order.repeated & holders.keys():
        use.nbytes[holders[value]] += value.nbytes
    origins = dict(holders)  # of decoded weights too
    for step in order.instructions[order.body :]:
        if not isinstance(step, Step):
            continue
        if weights := [value for value in order.reads[step] if value in origins]:
            shard = origins[max(weights, key=lambda value: value.nbytes)]
            use.operations[shard] += int(step.operations)
            if step.output.from_weights:
                origins[step.output] = shard
    return use


def most_useful(shards: list[Shard], uses: list[Use], room: int) -> list[Shard]:
    """First those that would cross on every run, with too little work to hide behind.

    Among equals they are spread evenly over the model, so that the matmuls of resident weights
    give the others time to arrive.
    """
    repeated = {shard: max(use.nbytes[shard] for use in uses) for shard in shards}
    ranks, hidden = {}, {}
    for number, shard in enumerate(shards):
        share = round(repeated[shard] / shard.nbytes, 1)
        operations = max(use.operations[shard] for use in uses)
        hidden[shard] = math.floor(operations / shard.nbytes / _OPERATIONS_A_BYTE).bit_length()
        ranks[shard] = -share, hidden[shard], number * _GOLDEN_RATIO % 1
    kept, left = [], []
    for shard in sorted(shards, key=ranks.__getitem__):
        if repeated[shard] and shard.nbytes <= room:
            kept.append(shard)
            room -= shard.nbytes
        else:
            left.append(shard)
    # Exchanges use up the room that is too small for a whole shard.
    for other in left:
        alike = (shard for shard in kept if hidden[shard] >= hidden[other])
        fitting = (shard for shard in alike if other.nbytes - shard.nbytes <= room)
        least = min(fitting, key=repeated.__getitem__, default=other)
        if repeated[least] < repeated[other]:
            kept[kept.index(least)] = other
            room -= other.nbytes - least.nbytes
    for shard in shards:
        if not repeated[shard] and shard.nbytes <= room:
            kept.append(shard)
            room -= shard.nbytes
    return kept

"""Makes many requests from one: variations, prompt lists, wildcards and grids."""

from calotype.explore.batches import (
    MAX_PICTURES,
    from_prompts,
    one_by_one,
    read_prompts,
    variations,
)
from calotype.explore.grids import Axis, Grid, grid
from calotype.explore.sheets import Sheet
from calotype.explore.wildcards import wildcard_folders, with_wildcards

__all__ = [
    "MAX_PICTURES",
    "Axis",
    "Grid",
    "Sheet",
    "from_prompts",
    "grid",
    "one_by_one",
    "read_prompts",
    "variations",
    "wildcard_folders",
    "with_wildcards",
]

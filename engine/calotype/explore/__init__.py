"""Makes many requests from one: variations, prompt lists, wildcards and grids, and keeps styles."""

from calotype.explore.batches import (
    MAX_PICTURES,
    from_prompts,
    one_by_one,
    prompts_among,
    read_prompts,
    variations,
)
from calotype.explore.grids import Axis, Grid, grid
from calotype.explore.sheets import Sheet
from calotype.explore.wildcard_files import wildcard_folders
from calotype.explore.wildcards import has_wildcards, with_wildcards
from calotype.library.styles import (
    StyleList,
    all_styles,
    check_style,
    import_styles,
    list_styles,
    save_styles,
    with_style_texts,
)
from calotype.prompts.templates import styled

__all__ = [
    "MAX_PICTURES",
    "Axis",
    "Grid",
    "Sheet",
    "StyleList",
    "all_styles",
    "check_style",
    "from_prompts",
    "grid",
    "has_wildcards",
    "import_styles",
    "list_styles",
    "one_by_one",
    "prompts_among",
    "read_prompts",
    "save_styles",
    "styled",
    "variations",
    "wildcard_folders",
    "with_style_texts",
    "with_wildcards",
]

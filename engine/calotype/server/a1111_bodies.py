"""The requests of A1111's API: the fields that Calotype heeds, and how it names the others."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from calotype.request import OPTIONS
from calotype.server.bodies import Body

#: Fields that Calotype has no use for, with the values at which nothing is lost. Any other field
#: loses nothing when it is empty, false or 0.
_HARMLESS: Mapping[str, tuple[object, ...]] = {
    **dict.fromkeys(("eta", "s_noise", "initial_noise_multiplier", "inpainting_fill"), (1,)),
    **dict.fromkeys(("seed_resize_from_h", "seed_resize_from_w"), (0, -1)),
    **dict.fromkeys(("do_not_save_samples", "do_not_save_grid", "low_vram"), (True, False)),
    **dict.fromkeys(("show_extras_results", "pixel_perfect", "upscaling_crop"), (True, False)),
    "override_settings_restore_afterwards": (True,),
    "image_cfg_scale": (1.5,),
    "resize_mode": (0, 1, "Just Resize", "Crop and Resize"),
    "upscaler_2": ("None",),
    "control_mode": (0, "Balanced"),
    "hr_option": ("Both",),
    "processor_res": (-1, 512),
    "threshold_a": (-1, 100),
    "threshold_b": (-1, 200),
}


class _Body(Body):
    def is_harmless(self, name: str, value: object) -> bool:
        return value in _HARMLESS[name] if name in _HARMLESS else not value


class Options(_Body):
    sd_model_checkpoint: str = ""
    sd_vae: str = ""
    CLIP_stop_at_last_layers: int = Field(default=0, ge=0, le=OPTIONS["clip_skip"].limits[1])


class ControlUnit(_Body):
    enabled: bool = True
    image: str = ""
    input_image: str = Field("", description="The older name of `image`.")
    module: str = "none"
    model: str = "None"
    union_control_type: str = ""
    weight: float = 1.0
    guidance_start: float = 0.0
    guidance_end: float = 1.0


class Script(_Body):
    args: list[Any] = Field([])


class Txt2Img(_Body):
    """What is left out follows the model."""

    prompt: str = ""
    negative_prompt: str | None = None
    width: int | None = None
    height: int | None = None
    steps: int | None = None
    cfg_scale: float | None = None
    distilled_cfg_scale: float | None = None
    sampler_name: str = ""
    sampler_index: str = Field("", description="The older name of `sampler_name`.")
    scheduler: str = ""
    seed: int = -1
    subseed: int = -1
    subseed_strength: float = 0.0
    batch_size: int = Field(1, ge=1)
    n_iter: int = Field(1, ge=1)
    clip_skip: int = Field(0, ge=0)
    tiling: bool = False
    restore_faces: bool = False
    denoising_strength: float | None = None
    enable_hr: bool = False
    hr_scale: float = 2.0
    hr_upscaler: str = "None"
    hr_second_pass_steps: int = 0
    send_images: bool = True
    override_settings: Options = Options()
    alwayson_scripts: dict[str, Script] = Field({})
    controlnet_units: list[ControlUnit] = Field([])


class Img2Img(Txt2Img):
    init_images: list[str] = Field(min_length=1)
    mask: str = Field("", description="White is repainted.")
    mask_blur: int = Field(4, ge=0, le=128)
    inpaint_full_res: bool = True
    inpainting_mask_invert: bool = False


class Upscaling(_Body):
    image: str
    upscaler_1: str = "None"
    resize_mode: int = Field(0, description="1 asks for a size, and 0 for a scale.")
    upscaling_resize: float = 2.0
    upscaling_resize_w: int = 512
    upscaling_resize_h: int = 512

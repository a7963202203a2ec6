"""The requests of A1111's API: the fields that Calotype heeds, and how it names the others."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field

from calotype.images.pixels import Size
from calotype.request import OPTIONS
from calotype.server.bodies import Body
from calotype.server.guards import MAX_PICTURES

#: Fields that Calotype has no use for, with the values at which nothing is lost. Any other field
#: loses nothing when it is empty, false or 0.
_HARMLESS: Mapping[str, tuple[object, ...]] = {
    **dict.fromkeys(("eta", "s_noise", "initial_noise_multiplier", "inpainting_fill"), (1,)),
    **dict.fromkeys(("seed_resize_from_h", "seed_resize_from_w"), (0, -1)),
    **dict.fromkeys(("do_not_save_samples", "do_not_save_grid", "low_vram"), (True, False)),
    **dict.fromkeys(("show_extras_results", "pixel_perfect"), (True, False)),
    "override_settings_restore_afterwards": (True,),
    "image_cfg_scale": (1.5,),
    "upscaler_2": ("None",),
    "control_mode": (0, "Balanced"),
    "hr_option": ("Both",),
    "processor_res": (-1, 512),
}


def chosen(name: str) -> str | None:
    """None for each of the ways in which clients say that they chose nothing."""
    unset = ("", "none", "automatic", "use same sampler", "use same scheduler")
    return None if name.strip().lower() in unset else name


class _Body(Body):
    def is_harmless(self, name: str, value: object) -> bool:
        return value in _HARMLESS[name] if name in _HARMLESS else not value


class Options(_Body):
    sd_model_checkpoint: str = ""
    sd_vae: str = ""
    CLIP_stop_at_last_layers: int = Field(default=0, ge=0, le=OPTIONS["clip_skip"].limits[1])
    eta_noise_seed_delta: int | None = Field(default=None, ge=0)
    randn_source: Literal["CPU", "GPU", "NV"] | None = None
    emphasis: str | None = None
    send_seed: bool = Field(default=True, description="Of A1111's own page; it is only kept.")


class UnitPicture(_Body):
    image: str = ""


class ControlUnit(_Body):
    enabled: bool = True
    image: str | UnitPicture = ""
    input_image: str | UnitPicture = Field("", description="The older name of `image`.")
    resize_mode: int | str = "Crop and Resize"
    module: str = "none"
    model: str = "None"
    union_control_type: str = ""
    threshold_a: float = Field(-1, description="With `threshold_b`, Canny's thresholds.")
    threshold_b: float = -1
    weight: float = 1.0
    guidance_start: float = 0.0
    guidance_end: float = 1.0

    @property
    def picture(self) -> str:
        sent = self.image or self.input_image
        return sent if isinstance(sent, str) else sent.image

    def ignored(self, prefix: str = "") -> Iterator[str]:
        yield from super().ignored(prefix)
        if isinstance(self.image, UnitPicture):
            yield from self.image.ignored(f"{prefix}image.")
        if self.resize_mode not in (0, 1, "Just Resize", "Crop and Resize"):
            yield f"{prefix}resize_mode"


class Script(_Body):
    args: list[Any] = Field([])


class Txt2Img(_Body):
    """What is left out follows the model."""

    prompt: str = ""
    negative_prompt: str | None = None
    styles: list[str] = Field([])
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
    hr_resize_x: int = Field(0, ge=0, description="With `hr_resize_y`, in place of `hr_scale`.")
    hr_resize_y: int = Field(0, ge=0)
    hr_upscaler: str = "None"
    hr_second_pass_steps: int = 0
    hr_sampler_name: str = ""
    hr_scheduler: str = ""
    hr_cfg: float | None = None
    like: Literal["calotype", "a1111", "comfyui"] | None = Field(
        None, description="Calotype's own: whose conventions to follow."
    )
    write_prompt: bool = Field(False, description="Calotype's own: write the prompt out first.")
    send_images: bool = True
    override_settings: Options = Options()
    alwayson_scripts: dict[str, Script] = Field({})
    controlnet_units: list[ControlUnit] = Field([])

    @property
    def crop(self) -> Size | None:
        """The size to cut the result to."""
        size = self.hr_resize_x, self.hr_resize_y
        return size if self.enable_hr and all(size) and not isinstance(self, Img2Img) else None


class Img2Img(Txt2Img):
    init_images: list[str] = Field(min_length=1)
    resize_mode: int = Field(0, description="0 stretches to the size, and 1 crops.")
    mask: str = Field("", description="White is repainted.")
    mask_blur: int = Field(4, ge=0, le=128)
    inpaint_full_res: bool = True
    inpainting_mask_invert: bool = False


class Upscaling(_Body):
    upscaler_1: str = "None"
    resize_mode: int = Field(0, description="1 asks for a size, and 0 for a scale.")
    upscaling_resize: float = 2.0
    upscaling_resize_w: int = Field(512, ge=1)
    upscaling_resize_h: int = Field(512, ge=1)
    upscaling_crop: bool = True

    @property
    def crop(self) -> Size | None:
        size = self.upscaling_resize_w, self.upscaling_resize_h
        return size if self.resize_mode == 1 and self.upscaling_crop else None


class WithPicture(_Body):
    image: str


class Interrogation(WithPicture):
    model: str = Field("clip", description="Whatever it names, a Qwen VL encoder writes.")


class SingleUpscaling(Upscaling, WithPicture):
    pass


class NamedPicture(_Body):
    data: str
    name: str = ""


class BatchUpscaling(Upscaling):
    pictures: list[NamedPicture] = Field(alias="imageList", max_length=MAX_PICTURES)

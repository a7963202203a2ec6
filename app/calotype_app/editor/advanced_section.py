"""The settings that most people never need."""

from functools import partial
from pathlib import Path

from calotype import Request
from calotype.request import rules
from calotype_app.core.phrases import capitalised, option_phrase
from calotype_app.core.widgets.basics import Button, ElidedLabel, IconButton, clear, column, row
from calotype_app.core.widgets.fields import ChoiceBox, SeedBox, SwitchBox, captioned
from calotype_app.core.widgets.fold import Fold
from calotype_app.editor.model_status import ModelStatus
from calotype_app.editor.section import OptionField, PaneSection
from calotype_app.session import Session

#: Those that change the picture. They are named while the section is closed, if they are set.
SUMMED_UP = (
    *("clip_skip", "cfg_rescale", "cfg_norm", "step_cache", "precision", "prediction"),
    *("zero_terminal_snr", "rng", "parts", "seamless", "fast_decode", "fast_encode"),
    *("step_rng", "seed_delta", "brownian", "weight_norm", "zero_negative"),
)
PREDICTIONS = (
    ((None, None), "As the file says"),
    (("epsilon", False), "Epsilon"),
    (("v", False), "V-prediction"),
    (("v", True), "V, zero terminal SNR"),
)


class AdvancedSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._other_parts: list[str] = []
        self._build_picture_controls()
        self._build_conventions()
        self.device = ChoiceBox("Device", "Where the pictures are computed", self.setter("device"))
        self._prediction_row = captioned("Prediction", self.prediction)
        self._parts = column(spacing=2)
        self.reset = Button("Back to the model's defaults", self.draft.use_model_defaults)
        self.fold = Fold(
            "Advanced",
            session.editor.advanced_open,
            column(
                self.clip_skip,
                self.cfg_rescale,
                self.step_cache,
                self.precision,
                self._prediction_row,
                self.like,
                captioned("Noise", self.noise),
                *self._of_noise.values(),
                captioned("VAE", self.vae),
                self._parts,
                captioned("Device", self.device),
                self.cfg_norm,
                self.brownian,
                self.weight_norm,
                self.zero_negative,
                self.seamless,
                self.fast_decode,
                self.fast_encode,
                row(self.reset, None),
                spacing=6,
            ),
        )
        self.toggle = self.fold.header
        self.fold.opened.connect(lambda: self.grown.emit(self))
        self.setLayout(column(self.fold))
        self.follow(session.editor.library.listing, session.memory.devices, session.memory.device)

    def _build_picture_controls(self) -> None:
        session = self.session
        self.clip_skip = OptionField(
            session,
            "clip_skip",
            "Clip skip",
            "2 stops the text encoder a layer early, as many anime models expect",
            usual=(1, 4),
            stays_when_set=False,
        )
        self.cfg_rescale = OptionField(
            session,
            "cfg_rescale",
            "CFG rescale",
            "Tames the contrast of a high CFG. 0.7 suits v-prediction models.",
            stays_when_set=False,
        )
        self.cfg_norm = OptionField(
            session,
            "cfg_norm",
            "CFG norm",
            "Keeps a high CFG from burning the picture",
            stays_when_set=False,
        )
        self.step_cache = OptionField(
            session,
            "step_cache",
            "Step cache",
            "Skips steps that would change little: quicker, and less exact. 0 is off; try 0.2.",
            usual=(0, 0.6),
        )
        self.precision = OptionField(
            session,
            "precision",
            "Precision",
            "Auto computes in 8 bits where the weights are that coarse, and Fast wherever it pays",
        )
        hint = "Make a texture whose opposite edges continue each other"
        self.seamless = OptionField(
            session,
            "seamless",
            "Seamless",
            hint,
            when=lambda request: not (request.mask or request.extend or request.upscale),
        )
        self.prediction = ChoiceBox(
            "Prediction",
            "Change this if a model gives only noise or grey mush",
            lambda pair: self.draft.edit(prediction=pair[0], zero_terminal_snr=pair[1]),
            PREDICTIONS,
        )
        self.noise = ChoiceBox(
            "Noise",
            "Which generator draws a seed's noise",
            self.setter("rng"),
            (("cpu", "As ComfyUI"), ("cuda", "As A1111")),
        )
        self.vae = ChoiceBox("VAE", "The part that turns the result into pixels", self._choose_vae)
        hint = "Use the tiny autoencoder: quicker, and a little rougher"
        self.fast_decode = OptionField(self.session, "fast_decode", "Fast decoding", hint)
        self.fast_encode = OptionField(self.session, "fast_encode", "Fast encoding", hint)

    def _build_conventions(self) -> None:
        hint = "Whose noise, prompt weights and step counts to follow, to remake its pictures"
        self.like = OptionField(self.session, "like", "Like", hint)
        self.step_noise = ChoiceBox(
            "Step noise",
            "Which generator draws the noise that the sampler adds",
            self.setter("step_rng"),
            ((None, "Automatic"), ("cpu", "CPU"), ("cuda", "NVIDIA")),
        )
        self.seed_delta = SeedBox(
            "ENSD",
            "Added to the seed of the noise that the sampler adds",
            lambda delta: self.draft.edit(seed_delta=delta or 0),
        )
        self.seed_delta.setPlaceholderText("0")
        self._of_noise = {
            "step_rng": captioned("Step noise", self.step_noise),
            "seed_delta": captioned("ENSD", self.seed_delta),
        }
        hint = "Keeps a seed's picture alike at any number of steps"
        self.brownian = SwitchBox("Brownian tree", hint, self.setter("brownian"))
        self.weight_norm = SwitchBox(
            "Normalise prompt weights",
            "Off is A1111's No norm",
            lambda on: self.draft.edit(weight_norm=None if on else False),
        )
        hint = "Zeros in place of a negative prompt, as ComfyUI's ConditioningZeroOut gives"
        self.zero_negative = OptionField(self.session, "zero_negative", "Zeroed negative", hint)

    def _display_conventions(self, request: Request, facts: ModelStatus) -> None:
        shown = self._of_noise | {"brownian": self.brownian, "weight_norm": self.weight_norm}
        for name, widget in shown.items():
            widget.setVisible(facts.heeds(name) or bool(rules.changed(request, [name])))
        self.step_noise.display(request.step_rng)
        self.seed_delta.display(request.seed_delta or None)
        usual = request.conventions.brownian
        self.brownian.setChecked(usual if request.brownian is None else request.brownian)
        self.weight_norm.setChecked(request.weight_norm is not False)

    def display(self, request: Request, facts: ModelStatus) -> None:
        names = rules.changed(request, filter(facts.heeds, SUMMED_UP))
        said = ", ".join(option_phrase(name, getattr(request, name)) for name in names)
        self.toggle.state(capitalised(said))
        self._prediction_row.setVisible(facts.heeds("prediction"))
        overridden = (request.prediction, bool(request.zero_terminal_snr))
        self.prediction.display(overridden if request.prediction else (None, None))
        self.noise.display(request.rng)
        self._display_conventions(request, facts)
        self._display_parts(request)
        self._display_machine(request)

    def _display_parts(self, request: Request) -> None:
        vaes = self.session.editor.library.listing.value.vaes
        given = [str(part) for part in request.parts]
        self.vae.offer([(None, "Automatic"), *vaes.items()])
        self.vae.display(next((part for part in given if part in vaes), None))
        if (others := [part for part in given if part not in vaes]) != self._other_parts:
            self._other_parts = others
            clear(self._parts)
            for part in others:
                name = Path(part).name
                remove = IconButton(
                    "close", f"Remove {name}", partial(self.draft.remove_part, part)
                )
                self._parts.addWidget(captioned("Part", ElidedLabel(name), remove))

    def _display_machine(self, request: Request) -> None:
        memory = self.session.memory
        found = (
            ("cpu" if each.index is None else each.index, each) for each in memory.devices.value
        )
        devices = {"auto": "Automatic", **{key: each.name for key, each in found}}
        devices.setdefault(request.device, str(request.device))
        self.device.offer(devices.items())
        self.device.display(request.device)

    def _choose_vae(self, file: str | None) -> None:
        self.draft.edit(parts=[*self._other_parts, *filter(None, [file])])

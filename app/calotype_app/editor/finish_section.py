"""What follows the first pass: the high-resolution pass, and face repair."""

from pathlib import Path

from calotype import Request
from calotype.library import Download, tools
from calotype.request import LANCZOS, OPTIONS, options, rules
from calotype_app.core.phrases import size_text
from calotype_app.core.watched import Watched
from calotype_app.core.widgets.basics import Label, column, frame, row, show_if
from calotype_app.core.widgets.fields import BareSwitch, ChoiceBox, SeedBox, SliderField, captioned
from calotype_app.core.widgets.fold import Fold
from calotype_app.editor.model_status import ModelStatus
from calotype_app.editor.opener import USUAL_ENLARGEMENT
from calotype_app.editor.section import OptionField, PaneSection, in_effect
from calotype_app.models.download_offer import DownloadOffer
from calotype_app.session import Session

HEADER_HEIGHT = 26
_LATENT = object()  # among the upscalers
_AS_THE_FIRST = "As the first pass"


class HiresSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.switch = BareSwitch(
            "High-resolution pass",
            "Enlarge the finished picture and draw over it again, for more detail",
            self._switch,
        )
        self.switch.setFixedHeight(HEADER_HEIGHT)
        self.final_size = Label(tone="muted")
        self.scale = SliderField(
            "Enlargement",
            "How many times as wide and high the result is",
            self.setter("hires"),
            usual=(1.25, 4),
            limits=(1.05, OPTIONS["hires"].limits[1]),
            step=0.25,
            caption="Scale",
        )
        hint = "Low keeps the picture as it is; high invents more"
        self.strength = OptionField(session, "hires_strength", "Strength", hint)
        self.steps = self.slider(
            "hires_steps",
            "Steps of the second pass",
            "Only the strength's share of them is run, unless another program is followed",
            usual=(1, 50),
            caption="Steps",
        )
        self.upscaler = ChoiceBox(
            "Upscaler", "What enlarges the picture before the second pass", self._choose_upscaler
        )
        self.download = DownloadOffer(session.editor.downloads, then=self._use_download)
        fields = (self.scale, self.strength, self.steps, captioned("Upscaler", self.upscaler))
        self.own = self._own_settings()
        self._fields = frame(
            column(*fields, self.download, self.own, spacing=6, margins=(0, 0, 0, 4))
        )
        header = row(Label("High resolution", "heading"), self.final_size, None, self.switch)
        self.setLayout(column(header, self._fields, spacing=4))
        self.follow(session.editor.library.listing)

    def _own_settings(self) -> Fold:
        self.choices: dict[str, ChoiceBox] = {}
        rows = []
        for name, caption, usual in (
            ("hires_filter", "Filter", "Automatic"),
            ("hires_sampler", "Sampler", _AS_THE_FIRST),
            ("hires_schedule", "Schedule", _AS_THE_FIRST),
        ):
            kind, title = OPTIONS[name].kind, f"{caption} of the second pass"
            assert isinstance(kind, options.Choice)
            offered = [(None, usual), *kind.labels.items()]
            self.choices[name] = ChoiceBox(title, title, self.setter(name), offered)
            rows.append(captioned(caption, self.choices[name]))
        self.cfg = SliderField(
            "CFG of the second pass",
            "At 0 it is the first pass's",
            lambda cfg: self.draft.edit(hires_cfg=cfg or None),
            usual=(0, 15),
            limits=OPTIONS["hires_cfg"].limits,
            step=0.5,
            caption="CFG",
        )
        self.cfg.box.setSpecialValueText("Same")
        hint = "Leave it empty for the first pass's"
        self.seed = SeedBox("Seed of the second pass", hint, self.setter("hires_seed"))
        self.seed.setPlaceholderText(_AS_THE_FIRST)
        fields = column(*rows, self.cfg, captioned("Seed", self.seed), spacing=6)
        return Fold("Second pass", Watched(False), fields)

    def _choose_upscaler(self, chosen: object) -> None:
        is_latent = chosen is _LATENT
        self.draft.edit(upscaler=None if is_latent else chosen, hires_latent=is_latent)

    def display(self, request: Request, facts: ModelStatus) -> None:
        # What lies outside a mask must stay as it is.
        show_if(self, not (request.mask or request.extend or request.upscale))
        self.switch.setChecked(request.hires is not None)
        self._fields.setVisible(request.hires is not None)
        size = facts.final.size if request.hires and facts.final else None
        self.final_size.setText(size_text(size) if size else "")
        if request.hires is not None:
            self.scale.display(request.hires)
            self.steps.display(request.hires_steps or in_effect(request, facts, "steps") or 1)
            self._display_upscaler(None if request.upscaler == LANCZOS else request.upscaler)
            if request.hires_latent:
                self.upscaler.display(_LATENT)
            for name, box in self.choices.items():
                box.display(getattr(request, name))
            self.cfg.display(request.hires_cfg or 0)
            self.seed.display(request.hires_seed)
            own = rules.changed(request, (*self.choices, "hires_cfg", "hires_seed"))
            self.own.header.state(", ".join(OPTIONS[name].label.split()[-1] for name in own))

    def _display_upscaler(self, chosen: str | Path | None) -> None:
        upscalers = dict(self.session.editor.library.listing.value.upscalers)
        if chosen:
            upscalers.setdefault(str(chosen), Path(chosen).stem)
        self.upscaler.offer([(None, "Plain (Lanczos)"), (_LATENT, "Latent"), *upscalers.items()])
        self.upscaler.display(chosen)
        offer = None if upscalers else tools.offers_for("upscaler")[0]
        self.download.display(offer, f"{offer.title} would be sharper." if offer else "")

    def _switch(self, on: bool) -> None:
        self.draft.edit(hires=USUAL_ENLARGEMENT if on else None)
        if on:
            self.grown.emit(self)

    def _use_download(self, offer: Download) -> None:
        if self.draft.request.value.hires:
            self.draft.edit(upscaler=offer.files[0].destination)


class FacesSection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.switch = BareSwitch(
            "Face repair", "Find each face and redraw it in full detail", self._switch
        )
        self.switch.setFixedHeight(HEADER_HEIGHT)
        self.strength = OptionField(
            session,
            "face_strength",
            "Strength",
            "Low keeps each face as it is; high invents more",
            when=lambda request: request.fix_faces,
            stays_when_set=False,
        )
        self.download = DownloadOffer(session.editor.downloads, "primary")
        header = row(Label("Face repair", "heading"), None, self.switch)
        self.setLayout(column(header, self.strength, self.download, spacing=4))
        self.follow()

    def display(self, request: Request, facts: ModelStatus) -> None:
        self.switch.setChecked(request.fix_faces)
        offer = facts.detector if request.fix_faces else None
        self.download.display(offer, f"Finding faces needs {offer.title}." if offer else "")

    def _switch(self, on: bool) -> None:
        self.draft.edit(fix_faces=on)
        if on:
            self.grown.emit(self)

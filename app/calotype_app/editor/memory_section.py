"""The memory forecast, and the settings that change it without changing the picture."""

from argparse import ArgumentTypeError

from calotype import Request
from calotype.request.parse import byte_count
from calotype_app.core.widgets.basics import IconButton, column, frame, row
from calotype_app.core.widgets.fields import ChoiceBox, NumberBox, SwitchBox, captioned
from calotype_app.editor.model_status import ModelStatus
from calotype_app.editor.section import PaneSection
from calotype_app.queue.memory_gauge import FitBadge
from calotype_app.session import Session

GIB = 2**30


class GibBox(NumberBox):
    def number_in(self, typed: str) -> float | None:
        """Also with a unit of its own, as `--memory` takes it."""
        if (number := super().number_in(typed)) is not None:
            return number
        try:
            return max(byte_count(typed.replace(",", ".")) / GIB, 10.0 ** -self.decimals())
        except ArgumentTypeError:
            return None


class MemorySection(PaneSection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.is_open = is_open = session.editor.memory_open
        self.badge = FitBadge(session)
        self.toggle = IconButton(
            "sliders",
            "Memory settings",
            is_open.toggle,
            "VAE tiling, a memory cap, and what runs on the CPU",
        )
        self.toggle.setCheckable(True)
        self.tiling = ChoiceBox(
            "VAE tiling",
            "Tiles need less memory and give the same picture",
            self.setter("vae_tiling"),
            (("auto", "When needed"), ("on", "Always"), ("off", "Never")),
        )
        self.cap = GibBox(
            "Memory cap",
            "The most that Calotype may take on the device. 0 uses whatever is free.",
            lambda gib: self.draft.edit(memory=round(gib * GIB) or None),
            (0, 1024),
            0.5,
        )
        self.cap.setSuffix(" GiB")
        self.cap.setSpecialValueText("None")
        hint = "Slower, but leaves more of the GPU's memory for the rest"
        self.text_on_cpu = SwitchBox("Text encoder on the CPU", hint, self.setter("text_on_cpu"))
        self.vae_on_cpu = SwitchBox("VAE on the CPU", hint, self.setter("vae_on_cpu"))
        fields = (captioned("VAE tiling", self.tiling), captioned("Memory cap", self.cap))
        self.body = frame(column(*fields, self.text_on_cpu, self.vae_on_cpu, spacing=6))
        self.setLayout(column(row(self.badge, None, self.toggle), self.body, spacing=4))
        self.follow(is_open, session.memory.device)

    def display(self, request: Request, facts: ModelStatus) -> None:
        self.body.setVisible(self.is_open.value)
        self.toggle.setChecked(self.is_open.value)
        is_set = request.vae_tiling != "auto" or request.memory
        self.toggle.show_role("accent" if is_set else "muted")
        self.tiling.display(request.vae_tiling)
        self.cap.display((request.memory or 0) / GIB)
        device = self.session.memory.device.value
        for switch, on in (
            (self.text_on_cpu, request.text_on_cpu),
            (self.vae_on_cpu, request.vae_on_cpu),
        ):
            switch.setVisible(device is not None and device.kind != "cpu")
            switch.setChecked(on)

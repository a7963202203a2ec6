"""What an earlier run would have left on disk."""

from calotype import locations
from calotype_app.state.store import Store


def prepare_home(request, **preferences):
    Store(locations.config_folder() / "window.json").save(
        {
            "preferences": {"welcomed": True, **preferences},
            "request": request.to_dict(),
            "muted_loras": [],
        }
    )

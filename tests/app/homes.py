"""What an earlier run would have left on disk."""

from calotype_app.core.settings import settings_store


def prepare_home(request, **preferences):
    settings_store().save(
        {"preferences": {"welcomed": True, **preferences}, "request": request.to_dict()}
    )

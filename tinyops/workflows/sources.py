"""From what a user calls a checkpoint to where a worker finds it."""

from functools import partial
from pathlib import Path

from tinyops.checkpoints.contents import read_contents
from tinyops.checkpoints.files import is_url
from tinyops.checkpoints.locate import Source, is_hub_name
from tinyops.checkpoints.remote import download_checkpoint
from tinyops.checkpoints.steps import read_step, step_in_name
from tinyops.privacy import without_logins
from tinyops.tracking.models import SCHEMES, download_model
from tinyops.workflows.services import Services


def find_source(services: Services, ref: str | Path) -> Source:
    """A folder that can be seen from here is checked now, before any worker starts."""
    ref, settings = str(ref), services.settings
    if ref.startswith(SCHEMES):
        return Source(ref, partial(download_model, ref, services.store.uri))
    if is_url(ref):
        return Source(without_logins(ref), partial(download_checkpoint, ref))
    if settings.engine == "served" or is_hub_name(ref):
        return Source(ref)
    folder = Path(ref).expanduser().absolute()
    if folder.exists() or not settings.ray_address:
        read_contents(folder, settings.allow_pickle)
    return Source(str(folder))


def step_of(source: Source) -> int | None:
    """As far as it can be told without fetching the checkpoint."""
    return step_in_name(source.name) if source.fetch else read_step(Path(source.name), source.name)

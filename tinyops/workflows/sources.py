"""What a user calls a checkpoint is turned into a `Source`, which tells a worker where to find it."""

from functools import partial
from pathlib import Path

from tinyops.checkpoints.files import is_url
from tinyops.checkpoints.hub import is_hub_name
from tinyops.checkpoints.locate import HOSTED_SCHEME, Source
from tinyops.checkpoints.plain import check_whole
from tinyops.checkpoints.remote import download_checkpoint
from tinyops.checkpoints.steps import read_step, step_in_name
from tinyops.engines.catalog import engine_traits
from tinyops.privacy import without_logins
from tinyops.tracking.models import SCHEMES, download_model, registered_source
from tinyops.workflows.services import Services


def find_source(services: Services, ref: str | Path) -> Source:
    """Return the source of a checkpoint. A folder that can be seen from here is checked before any worker starts."""
    ref, settings = str(ref), services.settings
    if ref.startswith(HOSTED_SCHEME):
        return Source(ref)
    if ref.startswith(SCHEMES):
        if (registered := registered_source(services.store, ref)).startswith(HOSTED_SCHEME):
            return Source(registered)
        return Source(ref, partial(download_model, ref, services.store.uri))
    if is_url(ref):
        return Source(without_logins(ref), partial(download_checkpoint, ref, converts=bool(settings.convert_command)))
    if not engine_traits(settings).loads_weights or is_hub_name(ref):
        return Source(ref)
    folder = Path(ref).expanduser().absolute()
    if folder.exists() or not settings.ray_address:
        check_whole(folder, settings)
    return Source(str(folder))


def step_of(source: Source) -> int | None:
    """Return the checkpoint's step, if it can be told without fetching the checkpoint."""
    return step_in_name(source.name) if source.fetch else read_step(Path(source.name), source.name)

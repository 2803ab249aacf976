"""This module holds the hidden command that a training script starts as its companion."""

from typing import TYPE_CHECKING

from tinyops.cli.command import command
from tinyops.cli.output import Output

if TYPE_CHECKING:
    from tinyops.workflows.services import Services


@command()
def accompany(services: Services, inbox: int, replies: int) -> Output:
    """Work for the trainer that has opened these two file descriptors."""
    from tinyops.workflows.training import companion
    from tinyops.workflows.training.channel import Channel

    companion.accompany(services, Channel(inbox), Channel(replies))
    return Output({}, [])

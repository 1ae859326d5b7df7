"""The `torchface` command. `torchface NAME` is the click command `NAME` of the module `torchface.cli.NAME`."""

import errno
import gc
import warnings
from importlib import import_module
from typing import Any

import click
from PIL import Image

from torchface.errors import InputError
from torchface.io.images import MAX_PIXELS

COMMANDS = ("detect", "contours", "align", "train", "evaluate", "export", "video")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"torchface.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        # Else each full collection, and the one at exit, walks all that importing torch made. It comes before the
        # command's own imports: Triton, which torchvision loads, reports its frozen objects as leaks at exit.
        gc.freeze()
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(printable(str(error))) from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly.
                raise
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(printable(message)) from error


def printable(text: str) -> str:
    """One line that any terminal can show, whatever bytes a file's name holds."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="torchface")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Faces, landmarks and contours in photos and video."""
    # Pillow's process-wide default would refuse a 200-megapixel phone's photos. Ours is checked in its place.
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    ctx.call_on_close(lambda: setattr(Image, "MAX_IMAGE_PIXELS", before))
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

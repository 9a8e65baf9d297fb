"""What all decoders share: their options and their error."""

from dataclasses import dataclass, fields

from pixfeed._util.arguments import flag, one_of, whole_number
from pixfeed._util.errors import Message
from pixfeed._util.limits import MAX_PIXELS, MAX_SIDE

CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}
MODES = (*CHANNELS, "native")  # that users may ask for


class DecodeError(Exception):
    """Says what is wrong with an image's bytes. The caller knows the file's name."""


class OptionNeededError(DecodeError):
    """The image is sound, and the message ends with the option that reads it."""


@dataclass(frozen=True)
class Decoding:
    """How encoded images become pixels."""

    mode: str = "RGB"  # one of MODES, or "ids" for a mask's stored values
    plain_convert: bool = False  # nothing but Pillow's `convert(mode)`
    alpha: str = "white"  # or "drop"; it concerns the modes that have no alpha
    color: str | None = None  # "srgb" converts by the embedded profile
    max_pixels: int = MAX_PIXELS

    @classmethod
    def checked(
        cls, mode: str, plain_convert: bool, alpha: str, color: str | None, max_pixels: int
    ) -> "Decoding":
        """From the arguments of `pf.open`."""
        decoding = cls(
            one_of("mode", mode, MODES),
            flag("plain_convert", plain_convert),
            one_of("alpha", alpha, ("white", "drop")),
            None if color is None else one_of("color", color, ("srgb",)),
            whole_number("max_pixels", max_pixels, 1, MAX_SIDE**2),
        )
        if mode == "native" and (plain_convert or color or alpha == "drop"):
            remedy = "{mode} converts nothing, so leave out {plain_convert}, {color} and {alpha}."
            raise ValueError(Message("", remedy, mode=mode))
        if plain_convert and color:
            remedy = "{plain_convert} ignores profiles. With {color}, give {alpha} in its place."
            raise ValueError(Message("", remedy, plain_convert=True, color=color, alpha="drop"))
        return decoding

    @property
    def on_white(self) -> bool:
        """Whether transparent pixels are laid on white."""
        return self.alpha == "white" and not self.plain_convert

    @property
    def suits_batches(self) -> bool:
        """Whether the decoders of whole batches apply. If not, each file goes to `decode`."""
        return self.mode != "native" and self.color is None

    def identity(self) -> tuple[str, ...]:
        """For fingerprints. Options after the first two count only where they are given."""
        later = [(each, getattr(self, each.name)) for each in fields(self)[2:]]
        given = [f"{each.name}={value}" for each, value in later if value != each.default]
        return self.mode, str(self.plain_convert), *given


def check_size(height: int, width: int, max_pixels: int = MAX_PIXELS) -> None:
    if min(height, width) < 1 or max(height, width) > MAX_SIDE:
        raise DecodeError(
            f"it claims to be {width}x{height}, but an image has 1 to {MAX_SIDE:,} pixels a side"
        )
    if height * width > max_pixels:
        problem = f"it claims to be {width}x{height}, which is over {max_pixels:,} pixels."
        remedy = "If that is right, give {max_pixels}"
        raise OptionNeededError(Message(problem, remedy, max_pixels=height * width))

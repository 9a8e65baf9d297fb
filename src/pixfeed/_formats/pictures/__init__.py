"""Collections of encoded pictures, and their labels."""

from pixfeed._formats.format import Format
from pixfeed._formats.pictures import archive, folder

FORMATS: tuple[Format, ...] = (folder, archive)

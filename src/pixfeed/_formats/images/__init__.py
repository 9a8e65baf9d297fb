"""Collections of encoded images, and their labels."""

from pixfeed._formats.format import Format
from pixfeed._formats.images import archive, folder

FORMATS: tuple[Format, ...] = (archive, folder)  # a tar starts with a name, such as "BMW/"

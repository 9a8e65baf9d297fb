"""How much a file may claim. Each lies well above real use, and docs/limits.md states it."""

MAX_PIXELS = 1 << 27  # of one picture
MAX_METADATA_BYTES = 1 << 24  # of a PNG's text, or of a tar's extended header
MAX_MEMBER_BYTES = 1 << 30  # of one file in an archive
MAX_LINKS_IN_A_ROW = 40  # within an archive; as in Linux
MAX_FILES_PER_ENTRY = 100  # of an archive: links to folders of links multiply without end

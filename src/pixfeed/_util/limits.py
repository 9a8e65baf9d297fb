"""Limits against damaged or hostile files, well above real use: see docs/reference/limits.md."""

MAX_PIXELS = 1 << 27  # of one image
MAX_SIDE = 1 << 20  # decoders and filters take memory for each row and column
MAX_JPEG_SCANS = 1000  # each may take a few bytes, and a pass over the whole image
MAX_FRAME_PIXELS = 1 << 26  # of a video; its decoder holds up to 16 frames
MAX_FRAMES = 1 << 22  # of one video: 19 hours at 60 a second
MAX_CLIP_BYTES = 1 << 32  # of the frames of one video that are in memory as one array
MAX_METADATA_BYTES = 1 << 24  # of a PNG's text, or of a tar's extended header
MAX_MEMBER_BYTES = 1 << 30  # of one file in an archive
MAX_NAME_BYTES = 4096  # of a member, or of a link's target; as in Linux
MAX_NESTING = 100  # of folders in an archive, of groups in HDF5, and of JSON's lists and objects
MAX_TAR_PADDING = 1 << 22  # a longer run of zeros means that members are lost
MAX_LINKS_IN_A_ROW = 40  # within an archive; as in Linux
MAX_FILES_PER_ENTRY = 100  # of an archive: links to folders of links multiply without end
MAX_CAPTIONS = 1000  # that the rows of a table give one image

# Compressed data may expand to FREE_EXPANSION bytes, and beyond that by one of these factors.
FREE_EXPANSION = 1 << 26
MAX_EXPANSION_IN_MEMORY = 100
MAX_EXPANSION_ON_DISK = 2000  # twice what deflate can reach

MAX_ROW_BYTES = 1 << 30  # of a TFRecord's record, a chunk or chunked row in HDF5, or a padded row
MAX_CHUNKS_PER_ROW = 1 << 18  # in HDF5
MAX_FEATURES = 1024  # of a record in a TFRecord
MAX_AXES = 32  # of an array
MAX_XZ_MEMORY = 400 << 20  # for the dictionary of an xz stream; `xz -9` needs 65 MiB
MAX_PICKLE_GROWTH = 256  # bytes of arrays from each byte of a pickle

"""torchcodec in its approximate mode, which does not scan the file."""

from torchcodec.decoders import VideoDecoder

from .clip_steps import clip_batches


def batches(workload, root):
    def read(path, start, count):
        decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
        return (decoder[number] for number in range(start, start + count))

    return clip_batches(workload, root, read)

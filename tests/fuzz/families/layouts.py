"""The tables that decide a layout: COCO's captions, and a table of pairs."""

import contextlib
import json
import posixpath

from fuzz.families.labels import _ENCODINGS, _REQUEST, Annotation, _decoded, _same_caption

from pixfeed._formats.images import layouts
from pixfeed._formats.images.contents import find_contents
from pixfeed._formats.images.samples import find_samples
from pixfeed._util.errors import DataError


def _stem(name):
    return posixpath.basename(name.strip().replace("\\", "/")).lower().removesuffix(".png")


class Layout(Annotation):
    """`stated` gives, for a file's JSON, the captions that it has for each row's files."""

    quick = 500

    def read(self, data):
        self.members.contents[-1] = data
        samples = find_samples(self.members, self.names, _REQUEST)
        layouts.arrange(samples, _REQUEST)
        [split] = find_contents(samples, _REQUEST).splits.values()
        if split.problems or split.notes or samples.notes:
            raise DataError(split.problems)
        files = zip(*split.images.values(), strict=True)
        rows = [{_stem(self.names[file]) for file in each} for each in files]
        return list(zip(rows, split.captions, strict=True)) if split.captions else []

    def judge(self, data, result):
        if not result:
            return "read as saying nothing"
        for encoding in _ENCODINGS:
            with contextlib.suppress(ValueError):
                stated = list(self.stated(json.loads(_decoded(data, encoding), strict=False)))
                for files, caption in result:
                    cells = [cell for names, cell in stated if files <= names]
                    assert cells, result
                    assert not caption or any(_same_caption(caption, c) for c in cells), result
                return None
        return "read leniently"


class Coco(Layout):
    name = "captions.json"

    def valid(self):
        images = [{"id": 7 * i, "file_name": name[2:]} for i, name in enumerate(self.images)]
        notes = [{"image_id": 7 * i, "caption": f"café {i}"} for i in (2, 0, 1)]
        yield json.dumps({"images": images, "annotations": notes}, ensure_ascii=False).encode()

    def stated(self, content):
        for image in content["images"]:
            names = {_stem(str(value)) for value in image.values()}
            notes = [each for each in content["annotations"] if each["image_id"] == image["id"]]
            yield names, [each["caption"] for each in notes]


class Pairs(Layout):
    name, images = "prompt.json", ("source/a.png", "source/b.png", "target/c.png", "target/d.png")

    def valid(self):
        pairs = ("source/b.png", "target/c.png", "one"), ("source/a.png", "target/d.png", "två")
        records = [dict(zip(("source", "target", "prompt"), each, strict=True)) for each in pairs]
        yield json.dumps(records, ensure_ascii=False).encode()

    def stated(self, content):
        for record in content:
            names = {_stem(str(value)) for value in record.values()}
            yield from ((names, value) for value in record.values())


TARGETS = {"coco": Coco, "pairs": Pairs}

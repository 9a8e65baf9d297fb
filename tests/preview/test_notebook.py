import base64
import io
import os
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from support import random_pixels, save_image

import pixfeed as pf
from pixfeed._dataset import html


class Page(HTMLParser):
    def __init__(self, data):
        super().__init__()
        self.tags, self.text, self.images, self.titles = set(), "", [], []
        self.feed(data._repr_html_().encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}
        if tag == "img":
            content = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self.images.append(np.asarray(Image.open(io.BytesIO(content))))
            self.titles.append(dict(attributes)["title"])

    def handle_data(self, text):
        self.text += text


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    monkeypatch.setattr(html, "_SECONDS", 1e9)


def test_a_few_rows_are_shown_under_the_summary():
    pixels = random_pixels(40, 96, 96, 3)
    page = Page(pf.open(pixels))
    assert "Dataset of 40 rows" in page.text
    assert len(page.images) == 12
    for title, image in zip(page.titles, page.images, strict=True):
        np.testing.assert_array_equal(image[4:100, 4:100], pixels[int(title.split()[1])])


@pytest.mark.skipif(os.name != "posix", reason="it needs odd file names")
def test_names_and_captions_stay_text(tmp_path):
    name, caption = '"><svg onload=x>', "</figcaption><script>猫 &amp; $x$</script>"
    for folder in "<b>cat", "dog\x1b":
        save_image(tmp_path / "<i>" / folder / f"{name}.png", random_pixels(8, 8, 3))
        (tmp_path / "<i>" / folder / f"{name}.txt").write_text(caption)
    page = Page(pf.open(tmp_path / "<i>"))
    assert not page.tags & {"script", "svg", "onload", "b", "i"}
    assert caption in page.text
    assert "\x1b" not in page.text
    assert page.titles[0] == f"row 0: <b>cat/{name}.png"


def test_faults_become_text(tmp_path):
    save_image(tmp_path / "a.png", random_pixels(8, 8, 3))
    (tmp_path / "b.png").write_bytes(b"<b>")
    data = pf.open(tmp_path)
    page = Page(data)
    assert (len(page.images), "b.png" in page.text) == (1, True)
    (tmp_path / "a.png").unlink()
    assert "No images" in Page(data).text
    assert "0 rows" in Page(data.select([])).text


def test_slow_storage_gives_fewer_rows(monkeypatch):
    monkeypatch.setattr(html, "_SECONDS", -1)
    assert len(Page(pf.open(random_pixels(40, 8, 8, 3))).images) == 1


@pytest.mark.parametrize(("name", "images"), [("gmm", 1), ("flying-shapes", 3), ("shapes", 12)])
def test_points_clips_and_masks_of_any_number_of_rows(name, images):
    assert len(Page(pf.load(name, rows=10**15)).images) == images

"""The docstrings and the manual are run, and held against the code."""

import contextlib
import doctest
import inspect
import re
import struct
import textwrap
import tomllib
import types
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from page_files import make_files
from support import joined, random_pixels, run_python

import pixfeed as pf
from pixfeed._formats import detect

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/README.md"), *MANUAL})
SLOW = ROOT / "docs/reference/frameworks.md", ROOT / "docs/reference/distributed.md"  # they train

BLOCK = re.compile(
    r"^(?:<!-- not run: (?P<excuse>\S.+) -->\n+)?(?P<indent> *)```(?P<language>\w*)\n"
    r"(?P<code>(?s:.*?))^ *```$",
    re.MULTILINE,
)


class Enough(Exception):
    """Ends an example whose loop does not."""


def stop(*_batch):
    raise Enough


def readers_names():
    """What the pages leave to their reader."""
    return {
        "np": np,
        "pf": pf,
        "data": pf.open(random_pixels(10, 218, 178, 3)),
        "model": lambda noisy, *_: noisy,
        "vae": lambda image, target: image - target,
        "mse": lambda output, target: ((output - target) ** 2).mean(),
        "step": stop,
        **dict(zip("abc", random_pixels(3, 50).astype(int) % 10, strict=True)),
    }


def run_page(page, names):
    """Runs its blocks in turn, so that each has the names of those before it."""
    text = page.read_text()
    blocks = [block for block in BLOCK.finditer(text) if block["language"] == "python"]
    make_files("".join(block["code"] for block in blocks if not block["excuse"]))
    for block in blocks:
        lines_before = "\n" * text.count("\n", 0, block.start("code"))
        code = compile(lines_before + textwrap.dedent(block["code"]), page, "exec")
        if not block["excuse"]:
            with contextlib.suppress(Enough):
                exec(code, names)


def title(page):
    return str(page.relative_to(ROOT))


def links(page):
    """The file and the anchor of each relative link."""
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    "page", [pytest.param(it, marks=[pytest.mark.slow] * (it in SLOW)) for it in PAGES], ids=title
)
def test_the_python_runs(page, home):
    if any("torch" in block["code"] for block in BLOCK.finditer(page.read_text())):
        pytest.importorskip("torch")
    if "Accelerator(" in page.read_text():  # its state would outlast this test
        code = """
            import pathlib, sys
            sys.path.append(sys.argv[1])
            from test_documentation import readers_names, run_page
            run_page(pathlib.Path(sys.argv[2]), readers_names() | {"__name__": "__main__"})
        """
        run_python(code, ROOT / "tests", page)
    else:
        run_page(page, {} if page == ROOT / "README.md" else readers_names())


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_the_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_contents_link_every_page():
    contents = ROOT / "docs/README.md"
    assert set(MANUAL) - {target for target, _ in links(contents)} == {contents}


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: pixfeed\.(\w+)$", (ROOT / "docs/reference/api.md").read_text(), re.M)
    assert sorted(listed) == sorted(pf.__all__)


def test_the_readme_names_every_extra():
    extras = PROJECT["project"]["optional-dependencies"]
    named = re.findall(r"[`\[](\w+)[`\]]", (ROOT / "README.md").read_text())
    assert set(extras) - set(named) == {"dev"}


def test_the_architecture_has_the_layers_that_are_enforced():
    layers = PROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
    listed = re.findall(
        r"^\| `(_\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    assert [*listed, "__main__"] == layers[::-1]


def test_the_format_and_the_transform_of_the_architecture_work(home, monkeypatch):
    pytest.importorskip("torch")
    module = types.ModuleType(__name__)
    module.np, module.pf = np, pf
    run_page(ROOT / "docs/architecture.md", vars(module))
    monkeypatch.setattr(detect, "_FORMATS", (*detect._FORMATS, module))
    pixels = random_pixels(10, 6, 8, 3)
    for number, part in enumerate([pixels[:4], pixels[4:]]):
        header = b"RGB8" + struct.pack("<3I", *part.shape[:3])
        Path(f"{number}.rgb8").write_bytes(header + part.tobytes())
    loader = pf.Loader(pf.open("*.rgb8"), 4, transforms=[module.Invert()], channels_first=True)
    found = joined(loader)
    stored = pixels[found["index"]].transpose(0, 3, 1, 2)
    inverted = (found["image"] == 255 - stored).all(axis=(1, 2, 3))
    assert 0 < inverted.sum() < 10
    assert np.array_equal(found["image"][~inverted], stored[~inverted])


@pytest.mark.parametrize("name", pf.__all__)
def test_every_public_name_has_an_example_that_runs(name, home):
    names = {"np": np, "pf": pf, "data": pf.open(random_pixels(100, 32, 32, 3))}
    value = getattr(pf, name)
    assert ">>>" in inspect.getdoc(value)
    if value is pf.Loader:
        pytest.importorskip("tensorflow")  # for tf_dataset
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for examples in doctest.DocTestFinder().find(value, name, module=False, globs=names):
        runner.run(examples)
    assert runner.failures == 0


@pytest.mark.parametrize("name", [name for name in pf.__all__ if name[0].isupper()])
def test_every_method_and_property_is_described_and_used_in_an_example(name):
    owner = getattr(pf, name)
    members = {
        key: member
        for key, member in vars(owner).items()
        if key[0] != "_" and isinstance(member, types.FunctionType | property | cached_property)
    }
    assert [key for key, member in members.items() if not member.__doc__] == []
    text = "\n".join(each.__doc__ for each in [owner, *members.values()])
    code = "\n".join(re.findall(r"^ *(?:>>>|\.\.\.) .*", text, re.MULTILINE))
    assert set(members) - set(re.findall(r"\.(\w+)", code)) == set()


def test_type_checkers_see_the_same_names():
    source = inspect.getsource(pf)
    assert all(f"import {name} as {name}\n" in source for name in pf.__all__)
    assert source.count("    from pixfeed.") == len(pf.__all__)

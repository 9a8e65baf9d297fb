"""What the release gave and stored still holds. A failure here breaks users' runs: mend the code.

To add a case, put it in cases.py and run rewrite.py with the commit that expected.json names.
"""

import json
import shutil
import tarfile

import pytest
from golden.cases import CASES, HAS_FIXED_PATH
from golden.inputs import write_inputs
from golden.observe import EXPECTED, LATENTS, observe

FROZEN = json.loads(EXPECTED.read_text("ascii"))["cases"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.fixture(scope="module")
def stored_latents(tmp_path_factory):
    with tarfile.open(LATENTS) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("latents"), filter="data")
    return folder


@pytest.fixture
def case(name, inputs, monkeypatch):
    if needs := CASES[name].needs:
        pytest.importorskip(needs, reason=f"this format needs {needs}")
    monkeypatch.chdir(inputs)
    return CASES[name]


def test_no_frozen_case_has_left_the_table():
    assert FROZEN.keys() == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_fingerprints_bytes_and_states_are_the_releases(name, case):
    assert observe(case, state=FROZEN[name]["state"]) == FROZEN[name]


@pytest.mark.skipif(not HAS_FIXED_PATH, reason="their keys cover a path that only Linux has")
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("latents")])
def test_the_releases_latents_are_found_without_an_encoder(
    name, case, stored_latents, cache_folder
):
    shutil.copytree(stored_latents / name, cache_folder / "latents")
    assert observe(case, has_encoder=False, state=FROZEN[name]["state"]) == FROZEN[name]

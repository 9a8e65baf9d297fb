import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from support import random_pixels, save_image

import pixfeed as pf
from pixfeed._cli.flags import with_flags
from pixfeed._cli.main import app
from pixfeed._cli.python_line import Call, python_line
from pixfeed._cli.source import Source
from pixfeed._util.errors import Message, Option

PIXFEED = sys.executable, "-m", "pixfeed"


def commands(group, *path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, *path, name)
        else:
            yield " ".join([*path, name]), command


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.fixture
def files(cli, tmp_path):
    for i in range(6):
        save_image(tmp_path / f"photos/{i}.png", random_pixels(20, 30, 3, seed=i))
        save_image(tmp_path / f"masks/{i}.png", random_pixels(20, 30, 1, seed=i) % 3)
    for name in "a", "b":
        np.save(name, random_pixels(4, 3, 3, 3))
    np.savez("keys", x=random_pixels(4, 8, 8), z=random_pixels(4, 9, 9), y=np.arange(1, 5))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_whose_flags_exist(cli, name):
    done = cli(*name.split(), "--help")
    examples = re.findall(rf"^ +pixfeed {name}\b.*", done.out, re.MULTILINE)
    assert done.code == 0
    assert examples
    flags = {flag for each in COMMANDS[name].params for flag in each.opts}
    assert set(re.findall(r"--[a-z-]+", " ".join(examples))) <= flags


@pytest.mark.parametrize("group", ["", "cache"])
def test_no_summary_is_cut_off_in_80_columns(cli, monkeypatch, group):
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli(*group.split(), "--help").out.partition("Commands:\n")[2].splitlines()
    assert lines
    assert all(re.fullmatch(r"  \w+ +[^.]+\.", line) for line in lines)


def test_the_manual_names_every_flag():
    docs = Path(__file__).parents[2] / "docs"
    text = "".join(page.read_text() for page in docs.rglob("*.md"))
    flags = {flag for it in COMMANDS.values() for each in it.params for flag in each.opts}
    assert {flag for flag in flags if flag.startswith("--") and flag not in text} == set()


@pytest.mark.parametrize(
    ("line", "python"),
    [
        ("photos", 'pf.open("photos")'),
        ("photos/[0-2].png --mode L", 'pf.open("photos/[0-2].png", mode="L")'),
        ("b.npy a.npy --axes NCHW", 'pf.open(["b.npy", "a.npy"], axes="NCHW")'),
        ("photos mask=masks", 'pf.open({"image": "photos", "mask": "masks"})'),
        (
            "keys.npz --image z --label y --label-offset -1 --fields image,label",
            'pf.open("keys.npz", image="z", label="y", fields=["image", "label"], label_offset=-1)',
        ),
        (
            "photos --resize 8,12 --crop 0,1,10,11 --filter box --limit 4",
            'pf.open("photos").resize((8, 12), crop=(0, 1, 10, 11), filter="box").select(slice(4))',
        ),
        (
            "photos --buckets 16,4 --set upscale=false",
            'pf.open("photos").resize(pf.Buckets(area=256, step=4, upscale=False))',
        ),
        ("photos --clips 2,1 --set by=none", 'pf.open("photos").clips(2, 1, by=None)'),
        ("gmm --split test --set rows=7", 'pf.load("gmm", split="test", rows=7)'),
        ("wae/gmm --limit 9", 'pf.recipe("wae/gmm", limit=9)'),
    ],
)
def test_flags_give_what_the_printed_python_gives(cli, files, line, python):
    [report] = cli.json("info", *line.split())["splits"]
    assert report["python"].partition(" = ")[2] == python
    made = eval(python, {"pf": pf})
    assert report["fingerprint"] == getattr(made, "dataset", made).fingerprint


def test_a_path_beats_a_name_or_a_pair(cli, tmp_path):
    for folder in "gmm", "part=1", "wae/gmm":
        save_image(tmp_path / folder / "a.png", random_pixels(4, 4, 3))
        assert Source([folder]).open().python == f'data = pf.open("{folder}")'
    assert len(Source(["wae/*/*.png"]).open().data) == 1
    assert "point" in Source(["gmm"], root=".").open().data.fields


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("info cifar-10", 1, "did you mean the dataset cifar10?"),
        ("info a.npy", 1, '--axes "NCHW"'),
        ("info photos --split test", 1, "leave --split out"),
        ("info photos --fields nope", 1, "Give --fields some of: image"),
        ("info keys.npz --image x --clips 2", 2, "--set by=None"),
        ("info vdvae/cifar10", 2, "needs --root,"),
        ("info wae/nope", 2, "wae/mnist"),
        ("info wae/gmm --resize 8", 2, "takes no --resize"),
        ("info photos --root .", 2, "--root"),
        ("info photos --crop adm", 2, "--crop needs a size"),
        ("info photos --resize 8x9", 2, "HEIGHT,WIDTH"),
        ("info photos --resize 0", 2, "at least 1"),
        ("info photos --resize 8 --buckets 64", 2, "either"),
        ("info photos --limit 0", 2, "at least 1"),
        ("info photos image=masks", 2, "FIELD=PATH"),
        ("info gmm --set row=5", 2, "Did you mean 'rows'?"),
        ("info gmm --set rows", 2, "NAME=VALUE"),
        ("info gmm --set rows=many", 2, "whole number"),
        ("info", 2, "SOURCE"),
    ],
)
def test_a_fault_gets_a_message_and_an_exit_code(cli, files, line, code, message):
    done = cli(*line.split())
    assert (done.code, done.out) == (code, "")
    assert message in done.err


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://AKIA:se/cr+et@bucket/a", "s3://bucket/a"),
        ("https://token@host:8080/a@2x.zip?sig=1&x=2", "https://host:8080/a@2x.zip?..."),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("abfs://container@account/shard-?.tar", "abfs://container@account/shard-?.tar"),
        ("https://me:pw@[::1]:8080/a?token", "https://[::1]:8080/a?..."),
        ("zip://a::s3://AKIA:se/cret@bucket/a.zip", "zip://a::s3://bucket/a.zip"),
        (
            "at https://me:pw@host/a?sig=1. Retry (s3://k:s@b).",
            "at https://host/a?.... Retry (s3://b).",
        ),
    ],
)
def test_the_printed_python_has_no_credentials(url, shown):
    line = python_line("data", [Call("open", [url], {"storage_options": {"secret": "s"}})])
    assert line == f'data = pf.open("{shown}", storage_options=...)'


def test_paths_in_messages_are_not_taken_for_arguments(cli):
    assert "my split= x=True.png does not exist" in cli("info", "my split= x=True.png").err


@pytest.mark.parametrize(
    ("option", "typed"),
    [
        (Option("split"), "--split"),
        (Option("axes", "NCHW"), '--axes "NCHW"'),
        (Option("label_offset", -1), "--label-offset -1"),
        (Option("plain_convert", True), "--plain-convert"),
        (Option("fields", ["image", "label"]), "--fields image,label"),
        (Option("resize", 64, "data.resize(64)"), "--resize 64"),
        (Option("storage_options", {"anon": True}), "--storage anon=True"),
        (Option("label", None), "--set label=None"),
        (Option("rows", 5), "--set rows=5"),
        (Option("size", (4, 8)), "--set 'size=(4, 8)'"),
        (Option("frames"), "--set frames="),
    ],
)
def test_a_remedys_option_is_spelled_as_one_types_it(option, typed):
    assert with_flags(ValueError(Message("No.", "Give {}.", option))) == f"No. Give {typed}."


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such names")
@pytest.mark.parametrize("command", ["info", "check", "stats"])
def test_names_and_captions_stay_plain_text(cli, tmp_path, command):
    name = "[red]a\x1b[2J\x9b\r\n\u202e" + os.fsdecode(b"\xff")
    for folder in name, "b":
        save_image(tmp_path / "d" / folder / "0.png", random_pixels(4, 4, 3))
        (tmp_path / "d" / folder / "0.txt").write_text("\x1b]0;title\x07[bold]")
    (tmp_path / "d" / name / "1.png").write_bytes(b"junk")
    (tmp_path / "d" / name / "1.txt").write_text("text")
    done = cli(command, "d")
    assert r"[red]a\x1b[2J\x9b\r\n\u202e\udcff" in done.out + done.err
    assert (done.out + done.err).replace("\n", "").isprintable()
    assert cli(command, "d", "--json").out.isascii()


def test_a_closed_pipe_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PIXFEED, "list"], stdout=writing, stderr=subprocess.PIPE, timeout=300)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_shows_progress_and_ctrl_c_ends_it_quietly():
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*PIXFEED, "stats", "gmm", "--set", f"rows={10**15}"],
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        os.close(theirs)
        shown = b""
        while shown.count(b"Measuring") < 3:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        try:
            while more := os.read(ours, 4096):
                shown += more
        except OSError:  # Linux's way of saying that the other end is closed
            pass
    os.close(ours)
    assert process.returncode == 130
    assert b"Traceback" not in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")  # the cursor is back

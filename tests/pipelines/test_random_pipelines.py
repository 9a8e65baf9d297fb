"""Random pipelines give what plain NumPy and Pillow give, on any ranks, and resume exactly.

`PIXFEED_PIPELINES=5000` runs more of them, and `PIXFEED_PIPELINES=4321:4322` only that seed.
"""

import collections
import functools
import itertools
import json
import os
import random
import re
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from pipelines import model, sources, steps

import pixfeed as pf

SEEDS = range(*map(int, os.environ.get("PIXFEED_PIPELINES", "150").split(":")))
EPOCHS = 2
TOLERANCES = {"float32": 3e-5, "float16": 2e-3, "bfloat16": 2e-2}


class Job(NamedTuple):
    """How a pipeline is run, which must change no sample."""

    data: str
    batch_size: int
    world_size: int
    threads: int


class Pipeline:
    def __init__(self, seed, folder):
        self.rng = rng = random.Random(seed)
        self.data = data = steps.draw_data(rng)
        self.plan = plan = steps.first_fit(rng, steps.PLANS, data)
        smallest = [plan.apply(row, plan.lod and plan.lod(0)) for row in data.rows]
        self.transforms = steps.draw_transforms(rng, smallest, data.can_batch)
        self.period = period = len(plan.per_batch[1]) if plan.per_batch else 1
        self.lengths = collections.Counter()  # of an epoch in each bucket
        for row in data.rows:
            self.lengths[self.bucket_of(row)] += plan.repeats(row)
        self.lengths = {bucket: n + -n % period for bucket, n in self.lengths.items()}
        self.epoch_length = sum(self.lengths.values())
        sizes = [1, 2, 3, 6] if plan.per_batch else [1, 2, 3, 4, 6, 6, 6, 9, 12]
        self.global_batch = period * rng.choice(sizes)
        self.sizes_vary = data.bucketed and rng.random() < 0.5
        endings = ["keep", "keep", "pad", "endless"]
        self.last = rng.choice(endings + ["drop"] * (self.global_batch <= self.epoch_length))
        self.options = {
            "transforms": [steps.Code(each.code) for each in self.transforms],
            "plan": steps.Code(plan.code),
            "seed": rng.randrange(100),
            "shuffle": rng.choice([True, True, True, "blocks", False]),
            "channels_first": rng.random() < 0.4,
        } | ({"endless": True} if self.last == "endless" else {"last": self.last})
        self.script = []
        self.names = {"pf": pf, "model": model, "sources": sources, "steps": steps}
        self.names["new_folder"] = lambda: Path(tempfile.mkdtemp(dir=folder))

    def bucket_of(self, row):
        return steps.bucket_of(row) if self.data.bucketed else None

    def global_batch_of(self, row):
        shape = model.as_indexed(row)["image"].shape
        return self.global_batch * (steps.batch_factor(shape) if self.sizes_vary else 1)

    def execute(self, name, code):
        if "\n" in code:
            code = f"(\n{textwrap.indent(code, '    ')}\n)"
        self.script.append(f"{name} = {code}")
        exec(self.script[-1], self.names)
        return self.names[name]

    def open(self):
        for name, code in self.data.sources.items():
            self.execute(name, code)
        return self.execute("data", self.data.code)

    def open_twin(self):
        """The same rows without their caches, or with one if they had none."""
        bare = re.sub(r"\n *\.cache\(.*\)", "", self.data.code)
        adds_cache = bare == self.data.code and self.data.can_batch
        return self.execute("twin", "data.cache()" if adds_cache else bare)

    def draw_job(self, data, any_batch=False):
        rng, size = self.rng, self.global_batch
        is_fixed = self.data.bucketed or self.plan.lod or self.plan.per_batch or self.last == "drop"
        if any_batch and not is_fixed:
            size = rng.choice([2, 3, 5, 6, 9])
        ranks = rng.choice([n for n in (1, 2, 3) if size % (n * self.period) == 0])
        return Job(data, size // ranks, ranks, rng.choice([0, 0, 1, 3]))

    def run(self, job, state=None):
        """The steps up to the end of the last epoch."""
        data, batch_size, ranks, threads = job
        options = self.options | {"rank": steps.Code("r"), "world_size": ranks, "threads": threads}
        if self.sizes_vary:
            batch_size = steps.Code(f"lambda shape: {batch_size} * steps.batch_factor(shape)")
        code = steps.call("pf.Loader", steps.Code(data), batch_size, **options)
        loaders = self.execute("loaders", f"[{code} for r in range({ranks})]")
        if state:
            self.execute("_", f"[each.load_state_dict({state}) for each in loaders]")
        try:
            by_rank = [list(self._batches(loader)) for loader in loaders]
        finally:
            for loader in loaders:
                loader.close()
        assert len(set(map(len, by_rank))) == 1, "the ranks take different numbers of steps"
        return [self._step(each) for each in zip(*by_rank, strict=True)]

    def _batches(self, loader):
        end = EPOCHS * self.epoch_length
        for _ in range(EPOCHS):
            if loader.position >= end:
                return
            for batch in loader:
                yield batch, json.dumps(loader.state_dict())
                if self.last == "endless" and loader.position >= end:
                    return

    def _step(self, delivered):
        batches, states = zip(*delivered, strict=True)
        assert len(set(states)) == 1, "the ranks have different states"
        assert len({batch["image"].shape for batch in batches}) == 1, "the ranks' shapes differ"
        samples = []
        for batch in batches:
            if self.options["channels_first"]:
                moved = functools.partial(np.moveaxis, source=-3, destination=-1)
                batch = model.changed(batch, moved, model.PIXELS + model.NOISED)
            for i in range(len(batch["index"])):
                samples.append({n: v if n == "lod" else v[i] for n, v in batch.items()})
        if self.plan.per_batch:
            for batch in batches:
                check_shares(self, batch)
            samples.sort(key=as_bytes)  # each rank sorts its own by group
        return Step(samples, json.loads(states[0]))


class Step(NamedTuple):
    """A global batch, and the state after it."""

    samples: list
    state: dict


def as_bytes(sample):
    arrays = {name: np.asarray(value) for name, value in sample.items()}
    return [(name, str(a.dtype), a.shape, a.tobytes()) for name, a in sorted(arrays.items())]


def real_samples(run):
    return [sample for step in run for sample in step.samples if not sample["padding"]]


def difference(row, sample, classes):
    """Says how a sample differs from the model's row, if it does."""
    row = model.fields(model.rounded(row))
    if row.keys() != sample.keys() - {"index", "padding", "lod"}:
        return f"the fields are {sorted(sample)}, not {sorted(row)}"
    for name, wanted in row.items():
        if name == "label" and classes:
            wanted = np.vectorize(classes.index)(wanted)
        wanted, got = np.asarray(wanted), np.asarray(sample[name])
        if got.shape != wanted.shape or (name in model.PIXELS and got.dtype != wanted.dtype):
            return f"{name} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
        if tolerance := TOLERANCES.get(wanted.dtype.name):
            got, wanted = got.astype(np.float32), wanted.astype(np.float32)
            agrees = abs(got - wanted) <= tolerance * (1 + abs(wanted))
        else:
            agrees = got == wanted
        if not agrees.all():
            return f"{name} has {got[~agrees][:6]} in the place of {wanted[~agrees][:6]}"
    return None


def candidates(row, sample, transforms, drawn=()):
    """Each result that the transforms could give. A draw moves all of the row's fields at once."""
    if not transforms:
        yield row, drawn
        return
    first, *rest = transforms
    choices = first.choices(row)
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        free = [((first.code, len(rest), n), v) for n, v in chosen.items() if len(choices[n]) > 1]
        yield from candidates(first.apply(row, sample, **chosen), sample, rest, (*drawn, *free))


def check_rows(pipeline, data):
    rows, classes = pipeline.data.rows, pipeline.data.classes
    assert len(data) == len(rows)
    assert not classes or data.classes == classes
    assert data.sizes.tolist() == [list(model.size_of(model.as_indexed(row))) for row in rows]
    if not pipeline.data.has("_per_frame"):
        for name, row in zip(data.names, rows, strict=True):
            assert name.endswith(row["_name"])
    if any("_times" in row for row in rows):
        np.testing.assert_array_equal(data["times"], [row.get("_times", np.nan) for row in rows])
    if pipeline.data.has("caption"):
        assert data["caption"].tolist() == [row["caption"] for row in rows]
    # Some stay unread, so that the Loader meets a cache that is partly filled.
    for i in pipeline.rng.sample(range(len(rows)), min(len(rows), 3)):
        fault = difference(model.as_indexed(rows[i]), data[i], classes)
        assert not fault, f"data[{i}]: {fault}"


def check_shares(pipeline, batch):
    group_of, smallest = pipeline.plan.per_batch
    groups = [group_of(pipeline.data.rows[i]) for i in batch["index"]]
    assert groups == [group for group in smallest for _ in range(len(groups) // len(smallest))]


def check_samples(pipeline, run):
    plan, data, position = pipeline.plan, pipeline.data, 0
    draws = collections.defaultdict(list)
    for number, step in enumerate(run):
        if pipeline.last == "drop" and number == len(run) // EPOCHS:
            position = pipeline.epoch_length  # dropped rows keep their positions
        lod = plan.lod and plan.lod(position)
        for sample in step.samples:
            assert sample.get("lod") == lod, f"the level at step {number}"
            row, faults, matches = plan.apply(data.rows[sample["index"]], lod), {}, set()
            for result, drawn in candidates(row, sample, pipeline.transforms):
                faults[drawn] = fault = difference(result, sample, data.classes)
                matches.update(() if fault else drawn)
            assert None in faults.values(), (
                f"no draws explain row {sample['index']} at step {number}: "
                + "; ".join({fault.split()[0]: fault for fault in faults.values()}.values())
            )
            is_fresh = pipeline.options["shuffle"] or position < pipeline.epoch_length
            counts = collections.Counter(draw for draw, _ in matches)
            for draw, value in matches:
                if counts[draw] == 1 and is_fresh:
                    draws[draw].append(value)
        position += len(real_samples([step]))
    # A Flip that never flips has a matching candidate too.
    for draw, values in draws.items():
        assert len(values) < 24 or len(set(values)) > 1, f"{draw} is always {values[0]}"


def check_epochs(pipeline, run):
    rows, plan, length = pipeline.data.rows, pipeline.plan, pipeline.epoch_length
    bucketed = pipeline.data.bucketed
    if pipeline.last in ("pad", "drop", "endless"):
        for samples, _ in run:
            assert len(samples) == pipeline.global_batch_of(rows[samples[0]["index"]])
    if bucketed and pipeline.last == "endless":
        return  # its epochs overlap
    wanted = collections.Counter({i: plan.repeats(row) for i, row in enumerate(rows)})
    served = length
    if pipeline.last == "drop":
        sizes = {pipeline.bucket_of(row): pipeline.global_batch_of(row) for row in rows}
        served = sum(n // sizes[key] * sizes[key] or n for key, n in pipeline.lengths.items())
    order = [int(sample["index"]) for sample in real_samples(run)]
    assert len(order) == EPOCHS * served or pipeline.last == "endless"
    if plan.per_batch:
        return  # `check_shares` has seen each batch
    for start in range(0, EPOCHS * served, served):
        epoch = order[start : start + served]
        if plan.shares:
            group_of, shares = plan.shares
            counts = collections.Counter(group_of(rows[i]) for i in epoch)
            assert all(abs(counts[group] - share * served) < 2 for group, share in shares.items())
        elif served == length:
            assert collections.Counter(epoch) == wanted, f"an epoch has the rows {epoch}"
        else:
            assert collections.Counter(epoch) <= wanted, f"an epoch has the rows {epoch}"
        if plan.code == "None" and not bucketed and served > 12:
            assert (epoch != list(range(served))) == bool(pipeline.options["shuffle"])


def check_same(pipeline, run, other, what):
    first, second = real_samples(run), real_samples(other)
    # An endless run stops after a whole batch, whatever its size.
    assert len(first) == len(second) or pipeline.last == "endless", what
    for number, (one, two) in enumerate(zip(first, second, strict=False)):
        assert one.keys() == two.keys(), what
        for name in one:
            a, b = np.asarray(one[name]), np.asarray(two[name])
            same = (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
            assert same, f"{what} changes {name} of sample {number}"


def check(pipeline):
    data = pipeline.open()
    check_rows(pipeline, data)
    run = pipeline.run(pipeline.draw_job("data"))
    check_epochs(pipeline, run)
    check_samples(pipeline, run)

    assert pipeline.open_twin().fingerprint == data.fingerprint
    other = pipeline.run(pipeline.draw_job("twin", any_batch=True))
    check_same(pipeline, run, other, "the cache, or the number of ranks or threads,")

    done = pipeline.rng.randint(1, max(len(run) - 1, 1))
    job = pipeline.draw_job(pipeline.rng.choice(["data", "twin"]), any_batch=True)
    check_same(pipeline, run[done:], pipeline.run(job, run[done - 1].state), "resuming")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline(seed, tmp_path):
    pipeline = Pipeline(seed, tmp_path)
    try:
        check(pipeline)
    except Exception as error:
        error.add_note(f"\nPIXFEED_PIPELINES={seed}:{seed + 1} repeats this. It ran:\n")
        error.add_note("\n".join(pipeline.script))
        raise

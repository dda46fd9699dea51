"""Checks of `tensorflow.input` against the datasets it is given. Each runs in a kernel."""

import contextvars
import random
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from jupyter_mltrain.runtime.frameworks.tensorflow.datasets import reduce
from jupyter_mltrain.runtime.frameworks.tensorflow.input import (
    fingerprint,
    in_order,
    own_files,
    own_rows,
)
from jupyter_mltrain.runtime.frameworks.tensorflow.input.skipping import skip_batches
from jupyter_mltrain.runtime.values import loading

Dataset = tf.data.Dataset
AUTOTUNE = tf.data.AUTOTUNE


def listed(dataset):
    """Return each element as a list of its tensors' values."""
    return [[tensor.numpy().tolist() for tensor in tf.nest.flatten(one)] for one in dataset]


def rows_of(dataset):
    return [row for batch in listed(dataset) for row in zip(*batch, strict=True)]


def part(batch, rank, size):
    return [rows[len(rows) * rank // size : len(rows) * (rank + 1) // size] for rows in batch]


def write_records(folder, counts):
    """Write numbered records into files, so many to each, and return the pattern of their names."""
    Path(folder).mkdir(exist_ok=True)
    numbers = iter(range(sum(counts)))
    for index, count in enumerate(counts):
        with tf.io.TFRecordWriter(f"{folder}/{index}.tfrecord") as writer:
            for _ in range(count):
                writer.write(str(next(numbers)))
    return f"{folder}/*.tfrecord"


def write_images():
    for number in range(11):
        pixels = np.full((8 + number, 8, 3), 20 * number, "uint8")
        tf.io.write_file(f"images/{number % 2}/{number}.jpg", tf.io.encode_jpeg(pixels))


def images(**options):
    return keras.utils.image_dataset_from_directory(
        "images", image_size=(2, 2), batch_size=4, seed=1, verbose=False, **options
    )


def travelled(dataset):
    rebuild, arguments, _ = reduce(dataset)
    context = contextvars.Context()
    context.run(loading.current.set, loading.Loading({}))
    return context.run(rebuild, *arguments)


def parse(record):
    return tf.strings.to_number(record, tf.int64)


def random_pipeline(seed, pattern):
    """Return a batched dataset with a `map` over its rows. One seed gives one dataset."""
    draw = random.Random(seed)
    tf.random.set_seed(seed)
    count = draw.randint(1, 20)
    offset = tf.constant(draw.randint(1, 9), tf.int64)

    def apply_some(dataset, stages):
        for stage in draw.sample(stages, draw.randint(0, 3)):
            dataset = stage(dataset)
        return dataset

    def calls():
        return draw.choice([{}, {"num_parallel_calls": AUTOTUNE}])

    sources = [
        lambda: Dataset.range(count),
        lambda: Dataset.sample_from_datasets(
            [Dataset.range(count), Dataset.range(50, 55)], rerandomize_each_iteration=True
        ),
        lambda: Dataset.from_tensor_slices(np.arange(count)).filter(lambda n: n != 3),
        lambda: tf.data.TFRecordDataset(Dataset.list_files(pattern)).map(parse, **calls()),
        lambda: Dataset.zip(Dataset.range(count).map(tf.square), Dataset.range(99)).map(tf.add),
    ]
    positional = [
        lambda d: d.shuffle(draw.randint(2, 20)),
        lambda d: d.shuffle(5, seed=draw.randint(0, 9), reshuffle_each_iteration=False),
        lambda d: d.repeat(2),
        lambda d: d.skip(1),
        lambda d: d.shard(2, 0),
    ]
    maps = [
        lambda d: d.map(lambda n: n + offset, **calls()),
        lambda d: d.map(lambda n: tf.range(n % 4 + 1) + n).map(tf.reduce_sum, **calls()),
    ]
    rows = apply_some(draw.choice(sources)().take(17), positional + maps)
    rows = rows.map(lambda n: ({"x": tf.stack([n, -n])}, n % 3), **calls())
    batches = apply_some(rows, [*positional, lambda d: d.prefetch(2)]).batch(
        draw.randint(1, 7), drop_remainder=draw.random() < 0.3, **calls()
    )
    scaled = [lambda d: d.map(lambda x, y: ({"x": x["x"] * [2, 3]}, y + offset))]
    return apply_some(batches, positional + scaled + [lambda d: d.prefetch(AUTOTUNE)])


def check_own_rows_of_random_pipelines(count=16):
    pattern = write_records("records", [4, 1, 6])
    for seed in range(count):
        size = 2 + seed % 3
        rank = seed // 3 % size
        whole, twin = random_pipeline(seed, pattern), random_pipeline(seed, pattern)
        if seed % 2:
            whole, twin = travelled(whole), travelled(twin)
        assert listed(whole) == listed(twin), seed  # a pass before `fit` counts
        assert fingerprint(whole) == fingerprint(twin) is not None, seed
        own = own_rows(in_order(twin), rank, size)
        assert own.cardinality() == whole.cardinality(), seed
        for _ in range(2):
            assert listed(own) == [part(batch, rank, size) for batch in listed(whole)], seed
        assert listed(twin) == listed(whole), seed  # and so does `fit`, for what comes after


def check_a_shuffle_before_map_and_repeat_keeps_its_order():
    whole, twin = (
        Dataset.range(6).shuffle(6, seed=1).map(tf.square).repeat(2).batch(4) for _ in range(2)
    )
    own = own_rows(twin, 0, 1)
    assert [listed(own) for _ in range(3)] == [listed(whole) for _ in range(3)]


def check_skipping_in_random_pipelines(count=8):
    pattern = write_records("records", [4, 1, 6])
    for seed in range(count):
        whole, twin = (random_pipeline(seed, pattern).repeat() for _ in range(2))
        assert listed(skip_batches(twin, 7).take(5)) == listed(whole.take(12))[7:], seed


def check_a_worker_opens_only_its_own_images():
    write_images()
    for options in ({}, {"label_mode": "categorical"}, {"labels": None}):
        expected = [part(batch, 1, 3) for batch in listed(images(**options))]
        assert listed(own_rows(images(**options), 1, 3)) == expected

    def scaled():
        rescale = keras.layers.Rescaling(1 / 255)
        return images(shuffle=False).map(lambda x, y: (rescale(x), tf.one_hot(y, 2)))

    expected = [part(batch, 0, 2) for batch in listed(scaled())]
    own, share = own_rows(scaled(), 0, 2), own_files(images(shuffle=False), 0, 2)
    Path(images(shuffle=False).file_paths[3]).unlink()
    assert listed(own) == expected
    assert len(rows_of(share)) == 6


def check_own_rows_declines_what_it_cannot_prove():
    tf.random.set_seed(1)
    rows = Dataset.range(8).map(lambda n: tf.cast([n, n], tf.float32))
    counter = tf.Variable(0.0)
    declined = {
        "no map": Dataset.range(8).batch(2),
        "not batched": rows,
        "mean of the batch": rows.batch(2).map(lambda x: x - tf.reduce_mean(x)),
        "reversed batch": rows.batch(2).map(lambda x: x[::-1]),
        "a constant for each row": rows.batch(2, True).map(lambda x: x * [[1.0], [2.0]]),
        "rows along another axis": Dataset.zip(rows, Dataset.range(8, output_type=tf.float32))
        .batch(2, True)
        .map(tf.add),
        "filter": rows.filter(lambda x: x[0] > 2).batch(2),
        "cache": rows.shuffle(8).batch(2).cache(),
        "counter": rows.map(lambda x: x + counter.assign_add(1)).batch(2),
        "seeded noise": rows.map(lambda x: x + tf.random.uniform([])).batch(2),
        "unknown shape": Dataset.range(8).map(tf.range).batch(1),
    }
    assert [name for name, dataset in declined.items() if own_rows(dataset, 0, 2) is not None] == []


def check_workers_augment_with_numbers_of_their_own():
    for seed in (None, 1):
        tf.random.set_seed(seed)
        noise = Dataset.range(8).map(lambda _: tf.random.uniform([]), AUTOTUNE).batch(4)
        for share in (own_rows, own_files):
            assert len({row for rank in (0, 1) for row in rows_of(share(noise, rank, 2))}) == 8


def check_in_order_overrides_every_request():
    unordered = tf.data.Options()
    unordered.deterministic = False
    factor = tf.Variable(1, dtype=tf.int64)

    def slow_at_first(n):
        side = tf.where(n % 4 == 0, 200, 1)
        zero = tf.reduce_sum(tf.linalg.inv(tf.eye(side))) - tf.cast(side, tf.float32)
        return n * factor + tf.cast(zero, tf.int64)

    def slowed(dataset, **options):
        return dataset.map(slow_at_first, 4, **options)

    datasets = [
        slowed(Dataset.range(12), deterministic=False),
        slowed(Dataset.range(12)).with_options(unordered),
        Dataset.range(1).flat_map(lambda _: slowed(Dataset.range(12), deterministic=False)),
    ]
    ordered = [in_order(dataset) for dataset in datasets]
    factor.assign(2)  # as a callback might
    for dataset in ordered:
        assert listed(dataset) == [[2 * n] for n in range(12)]


def check_fingerprints_differ_where_rows_do():
    tf.random.set_seed(None)
    pattern = write_records("records", [2, 2])
    numbers = Dataset.from_tensor_slices(np.arange(9))
    peeked = numbers.shuffle(9, seed=1)
    next(iter(peeked))
    different = [
        numbers,
        Dataset.from_tensor_slices(np.arange(9) + 1),
        numbers.shard(2, 0),
        numbers.shard(2, 1),
        numbers.shuffle(9, seed=1),
        numbers.shuffle(9, seed=2),
        peeked,
        numbers.map(lambda n: n + 1),
        numbers.map(lambda n: n + 2),
        numbers.map(lambda n: tf.random.uniform([])),
    ]
    found = [fingerprint(dataset) for dataset in different]
    records = tf.data.TFRecordDataset(Dataset.list_files(pattern, shuffle=False))
    for counts in ([2, 2], [2, 3], [3, 2]):
        write_records("records", counts)
        found.append(fingerprint(records))
    assert len(set(found)) == len(found)
    assert all(0 <= number < 2**63 for number in found)
    assert fingerprint(numbers.cache("one")) == fingerprint(numbers.cache("other"))

    unordered = numbers.map(tf.square, 2, deterministic=False)
    assert fingerprint(in_order(unordered)) is not None
    unknown = {
        "unordered": unordered,
        "unseeded": numbers.shuffle(9),
        "unseeded inside": numbers.flat_map(lambda n: Dataset.range(n).shuffle(3)),
        "random filter": numbers.filter(lambda _: tf.random.uniform([]) < 0.5),
        "generator": Dataset.from_generator(lambda: [1], output_signature=numbers.element_spec),
        "python": numbers.map(lambda n: tf.numpy_function(abs, [n], tf.int64)),
        "computed names": numbers.map(lambda n: tf.io.read_file(tf.strings.as_string(n))),
        "reads ahead": numbers.shuffle(9, seed=1).repeat().prefetch(20).take(5),
    }
    assert [name for name, dataset in unknown.items() if fingerprint(dataset) is not None] == []


def check_own_files_give_every_row_once():
    pattern = write_records("records", [3, 4, 5])
    Path("lines.txt").write_text("\n".join("abcdefg"))
    write_images()
    numbers = Dataset.range(12)
    filled = numbers.cache()
    listed(filled)
    datasets = {
        "records": lambda: tf.data.TFRecordDataset(tf.io.gfile.glob(pattern), num_parallel_reads=2),
        "interleave": lambda: Dataset.list_files(pattern).interleave(tf.data.TFRecordDataset),
        "one file": lambda: tf.data.TextLineDataset("lines.txt"),
        "header": lambda: tf.data.TextLineDataset(["lines.txt"] * 4).skip(1),
        "split": lambda: numbers.shuffle(12, seed=1, reshuffle_each_iteration=False).take(7),
        "zip": lambda: Dataset.zip(numbers.filter(lambda n: n % 3 > 0), numbers.map(tf.square)),
        "joined": lambda: numbers.concatenate(Dataset.range(20, 25)).shuffle(5),
        "mixed": lambda: Dataset.sample_from_datasets([numbers, Dataset.range(20, 25)]),
        "cached": lambda: filled.apply(tf.data.experimental.assert_cardinality(12)),
        "images": lambda: images().unbatch(),
    }

    def in_new_worker(name):
        tf.random.set_seed(1)
        return datasets[name]().batch(2)

    for name in datasets:
        expected = sorted(rows_of(in_new_worker(name)))
        for size in (2, 4):
            shares = [rows_of(own_files(in_new_worker(name), rank, size)) for rank in range(size)]
            assert all(shares), name
            assert sorted(row for rows in shares for row in rows) == expected, name

    first = own_files(datasets["records"]().map(parse).batch(2), 0, 3)
    names = tf.io.gfile.glob(pattern)
    for name in names[1:]:
        Path(name).unlink()
    assert rows_of(first) == rows_of(tf.data.TFRecordDataset(names[0]).map(parse).batch(2))


def check_a_travelled_dataset_shares_nothing_by_name():
    """Another process may have given its cache, shuffle or function the name of one here."""
    write_records("records", [2])
    cached = tf.data.TFRecordDataset("records/0.tfrecord").map(parse).cache()
    assert len(listed(cached)) == 2
    write_records("records", [3])
    assert len(listed(travelled(cached))) == 3

    shuffled = Dataset.range(20).shuffle(20, seed=1)
    assert listed(travelled(shuffled)) == listed(shuffled)

    mine = Dataset.range(2).map(lambda n: n + 1)
    rebuild, (data, spec), _ = reduce(mine)
    graph = tf.compat.v1.GraphDef.FromString(data.tobytes())
    (addition,) = (node for node in graph.library.function[0].node_def if node.op == "AddV2")
    addition.op = "Sub"
    theirs = rebuild(np.frombuffer(graph.SerializeToString(), np.uint8), spec)
    assert listed(Dataset.zip(mine, theirs)) == [[1, -1], [2, 0]]

"""Workers read a `tf.data` dataset as one process would, and each only what it needs."""

import json
from pathlib import Path

import pytest

CHECKS = [
    "own_rows_of_random_pipelines",
    "a_shuffle_before_map_and_repeat_keeps_its_order",
    "a_worker_opens_only_its_own_images",
    "own_rows_declines_what_it_cannot_prove",
    "workers_augment_with_numbers_of_their_own",
    "own_files_give_every_row_once",
    "in_order_overrides_every_request",
    "fingerprints_differ_where_rows_do",
    "a_travelled_dataset_shares_nothing_by_name",
    "skipping_in_random_pipelines",
]


@pytest.mark.thorough
@pytest.mark.parametrize("name", CHECKS)
def test_a_rewritten_dataset_agrees_with_the_original(notebook, name):
    cases = Path(__file__).parents[1] / "support" / "dataset_cases.py"
    notebook.run(f"""
        import runpy, tensorflow as tf
        try:
            runpy.run_path({str(cases)!r})["check_{name}"]()
        finally:
            tf.random.set_seed(None)
    """)


@pytest.mark.thorough
def test_without_a_seed_each_epoch_draws_anew_and_the_workers_agree_on_rows(notebook):
    notebook.run("""
        import keras, numpy as np, tensorflow as tf, jupyter_mltrain as mlt
        tf.random.set_seed(None)
        Dataset = tf.data.Dataset

        def datasets():
            numbers = Dataset.range(30)
            return {
                "sampled": Dataset.sample_from_datasets([numbers, Dataset.range(30, 60)]),
                "shuffled": numbers.shuffle(30),
                "inside": Dataset.range(2).interleave(lambda _: Dataset.range(30).shuffle(30)),
                "augmented": numbers.map(lambda _: tf.random.uniform([], 0, 999, tf.int64)),
                "filtered": numbers.filter(lambda _: tf.random.uniform([]) < 0.5),
                "own seed": numbers.shuffle(30, seed=1),
            }

        def two_passes(datasets):
            return {
                name: [[int(n) for n in dataset] for _ in range(2)]
                for name, dataset in datasets.items()
            }

        class Orders(keras.callbacks.Callback):
            def on_train_begin(self, logs=None):
                self.losses = []
            def on_epoch_begin(self, epoch, logs=None):
                self.losses.append([])
            def on_train_batch_end(self, batch, logs=None):
                self.losses[-1].append(float(logs["loss"]))

        def reshuffles_arrays():
            model, orders = keras.Sequential([keras.layers.Dense(1)]), Orders()
            model.compile(keras.optimizers.SGD(0.0), "mse")
            model.fit(np.zeros((30, 1)), np.arange(30.0), 6, 2, verbose=0, callbacks=[orders])
            return orders.losses[0] != orders.losses[1]

        travelled = datasets()
        alone = two_passes(datasets())
    """)
    notebook.run("""
        %%tfjob --workers 2 --as run --out together
        import json
        together = reshuffles_arrays()
        with open(f"{mlt.replica().rank}.json", "w") as file:
            json.dump([two_passes(travelled), two_passes(datasets())], file)
    """)
    chiefs, others = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    for passes, others_passes in zip(chiefs, others, strict=True):
        for name in ("sampled", "shuffled", "inside"):
            assert passes[name] == others_passes[name], name
        for name in ("sampled", "shuffled", "augmented", "filtered"):
            assert passes[name][0] != passes[name][1], name
        assert passes["own seed"] == notebook.value("alone['own seed']")
    assert notebook.value("together == reshuffles_arrays()")
    assert notebook.value("[finding.code for finding in run.findings]") == []

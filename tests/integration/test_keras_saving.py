"""Saving and restoring models that have travelled, and models on several workers."""

import pytest

MODELS = """
    import keras, numpy as np, tensorflow as tf
    x = np.linspace(0, 1, 16, dtype="float32").reshape(8, 2)
    y = x.sum(1)

    def build():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        return model

    def state(model):
        return [each.numpy().tolist() for each in (*model.weights, *model.optimizer.variables)]
"""


@pytest.fixture
def notebook(notebook):
    notebook.run(MODELS)
    return notebook


def test_a_model_that_has_travelled_can_be_saved_in_every_way(notebook):
    notebook.run("""
        def predictions_after_saving(model, folder):
            restored = build()
            saved = tf.train.Checkpoint(model=model).save(f"{folder}/checkpoint")
            tf.train.Checkpoint(model=restored).restore(saved).expect_partial()
            tf.saved_model.save(model, f"{folder}/saved")
            model.export(f"{folder}/exported", verbose=False)
            serve = tf.saved_model.load(f"{folder}/saved").signatures["serving_default"]
            exported = tf.saved_model.load(f"{folder}/exported")
            results = [model(x), restored(x), *serve(tf.constant(x)).values(), exported.serve(x)]
            return np.round(results, 5).tolist()
        sent = build()
    """)
    notebook.run("""
        %%tfjob
        made = build()
        for each in (sent, made): each.fit(x, y)
        in_job = predictions_after_saving(sent, "job")
    """)
    expected = [notebook.value("np.round(sent(x), 5).tolist()")] * 4
    assert notebook.value("in_job") == expected
    assert notebook.value("predictions_after_saving(sent, 'sent')") == expected
    assert notebook.value("predictions_after_saving(made, 'made')") == expected


def test_checkpoints_and_their_managers_travel(notebook):
    notebook.run("""
        class Parts(tf.Module):
            def __init__(self):
                self.by_name = {"a": tf.Variable(1.0), "deep": [{"b": tf.Variable(2.0)}]}
                self.pair = (tf.Variable(3.0), 0)
        def values(): return sorted(float(each) for each in parts.variables)
        def add(amount):
            for each in parts.variables: each.assign_add(amount)
        parts, model = Parts(), build()
        checkpoint = tf.train.Checkpoint(parts=parts, model=model)
        rooted = tf.train.Checkpoint(parts, step=tf.Variable(7))
        manager = tf.train.CheckpointManager(checkpoint, "kept", max_to_keep=2)
        first = manager.save()
        for _ in range(1000): tf.constant(0)  # restores are numbered by a count of the tensors
        checkpoint.restore(first)
        add(10)
    """)
    notebook.run("""
        %%tfjob
        checkpoint.restore(first)
        restored = values()
        add(100)
        second, with_root = manager.save(), rooted.write("rooted")
    """)
    assert notebook.value("restored, values()") == ([1, 2, 3], [101, 102, 103])
    notebook.run("add(1000); third = manager.save(); add(1); checkpoint.restore(third)")
    assert notebook.value("values()") == [1101, 1102, 1103]
    assert notebook.value("manager.checkpoints") == ["kept/ckpt-2", "kept/ckpt-3"]
    notebook.run("rooted.read(with_root).assert_consumed()")
    assert notebook.value("values()") == [101, 102, 103]


def test_what_waits_for_an_unbuilt_optimizer_reaches_the_job(notebook):
    notebook.run("""
        def prepared():
            model = build()
            model.compile(keras.optimizers.AdamW(weight_decay=9.0), "mse")
            model.optimizer.exclude_from_weight_decay([model.layers[0].kernel])
            return model
        earlier = prepared()
        earlier.fit(x, y, verbose=0)
        path = tf.train.Checkpoint(model=earlier).save("earlier")
        model, alone = prepared(), prepared()
        for each in (model, alone):
            tf.train.Checkpoint(model=each).restore(path).expect_partial()
        alone.fit(x, y, shuffle=False, verbose=0)
    """)
    notebook.run("%%tfjob\nmodel.fit(x, y, shuffle=False);")
    assert notebook.value("state(model)") == notebook.value("state(alone)")


def test_a_models_pickle_holds_the_source_of_keras_once(notebook, home):
    notebook.run("""
        %%tfjob --as run
        model = keras.Sequential([keras.Input((2,)), *(keras.layers.Dense(1) for _ in range(20))])
    """)
    outputs = home / "runs" / notebook.value("run.name") / "outputs"
    assert 10_000 < sum(file.stat().st_size for file in outputs.rglob("*")) < 500_000


def test_every_worker_can_load_what_was_saved_on_the_line_before(notebook, tmp_path):
    notebook.run("""
        from keras.saving import load_model, save_model

        def check_every_way(saves, number):
            model, other = build(), build()
            manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), "kept", 1)
            checkpoint = tf.train.Checkpoint(model=other)
            def restored(path): checkpoint.restore(path).expect_partial(); return other
            def with_weights(path): other.load_weights(path); return other
            def served(path):
                loaded = tf.saved_model.load(path)
                return lambda x: loaded.serve(x)
            def signature(path):
                loaded = tf.saved_model.load(path)
                return lambda x: loaded.signatures["serving_default"](tf.constant(x))["output_0"]
            def latest(folder): return restored(tf.train.latest_checkpoint(folder))
            ways = [
                (model.save, load_model, "a.keras"),
                (lambda path: save_model(model, path), load_model, "b.keras"),
                (lambda path: model.save(path, zipped=False), load_model, "unzipped"),
                (model.save_weights, with_weights, "a.weights.h5"),
                (lambda path: model.export(path, verbose=False), served, "deep/exported"),
                (lambda path: tf.saved_model.save(model, path), signature, "saved"),
                (manager.checkpoint.write, restored, "written/model"),
                (lambda path: manager.checkpoint.save(f"{path}/model"), latest, "numbered"),
                (lambda path: manager.save(), latest, "kept"),
            ]
            for step, (save, load, path) in enumerate(ways):
                model.set_weights([np.zeros((2, 1)), np.array([number + step])])
                if saves: save(path)
                assert float(load(path)(x)[0, 0]) == number + step, path
    """)
    notebook.run("""
        %%tfjob --workers 2 --as run
        import os
        me = mlt.replica()
        check_every_way(True, 100)
        check_every_way(me.is_chief, 200)
        if me.is_chief: load_model("a.keras")
        os.mkdir(me.name); os.chdir(me.name)  # as if each had a disk of its own
        check_every_way(True, 300)
        check_every_way(me.is_chief, 400)
        mlt.log(finished=1)
    """)
    assert notebook.value("[each.history for each in run.replicas]") == [{"finished": [1]}] * 2
    assert list(tmp_path.rglob(".*")) == []

"""Keras on JAX and on PyTorch. `make test-backends` runs these where there is no TensorFlow."""

import importlib.util
import json
import re

import pytest
from support.files import write
from support.kernels import Notebook

import jupyter_mltrain as mlt

SCRIPT = """
    import keras, numpy as np, jupyter_mltrain as mlt
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((2, 1)), np.ones(2), epochs=2)
    backend = keras.config.backend()
"""
MODELS = """
    import keras, numpy as np
    x = np.linspace(0, 1, 32, dtype="float32").reshape(16, 2)
    y = x.sum(1, keepdims=True)

    class Scale(keras.layers.Layer):
        def build(self, shape): self.factor = self.add_weight(shape=(), initializer="ones")
        def call(self, v): return v * self.factor

    def build():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((2,)), Scale(), keras.layers.Dense(1)])
        model.compile(keras.optimizers.AdamW(0.1, weight_decay=1.0), "mse")
        return model

    def fit(model, **options):
        return model.fit(x, y, **{"batch_size": 8, "shuffle": False, "verbose": 0} | options)

    def state(model):
        variables = (*model.weights, *model.optimizer.variables)
        return np.concatenate([each.numpy().ravel() for each in variables]).tolist()
"""


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@pytest.fixture(scope="module", params=[pytest.param(n, marks=needs(n)) for n in ("jax", "torch")])
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def kernel(backend, tmp_path_factory):
    with Notebook() as kernel:
        kernel.run(f"%cd -q {tmp_path_factory.mktemp(backend)}\n%load_ext jupyter_mltrain")
        kernel.run(f"import os, jupyter_mltrain as mlt; os.environ['KERAS_BACKEND'] = {backend!r}")
        kernel.run(MODELS)
        yield kernel


def assert_equal_state(kernel, model, expected):
    assert kernel.value(f"state({model})") == pytest.approx(
        kernel.value(f"state({expected})"), abs=1e-5
    )


def test_models_and_optimizers_travel_both_ways(kernel):
    kernel.run("""
        model, alone, fresh = build(), build(), build()
        for each in (model, alone):
            each.optimizer.exclude_from_weight_decay([each.layers[0].factor])
            fit(each)
        original, layer = model, model.layers[0]
        expected = fit(alone, epochs=2).history
        fit(fresh)
    """)
    kernel.run("%%tfjob --as run\nfit(model, epochs=2)\nmade = build()\nfit(made);")

    assert kernel.value("model is original, layer is model.layers[0]") == (True, True)
    assert kernel.value("run.history['loss'][:2]") == pytest.approx(
        kernel.value("expected['loss']")
    )
    kernel.run("for each in (model, alone, made, fresh): fit(each)")
    assert_equal_state(kernel, "model", "alone")
    assert_equal_state(kernel, "made", "fresh")


def test_a_search_has_curves(kernel):
    kernel.run("""
        %%experiment --minimize val_loss --param size=4,12 --as run
        best = build()
        fit(best, batch_size=size, epochs=2, validation_split=0.25);
    """)
    assert kernel.value("[len(each.history['val_loss']) for each in run.trials]") == [2, 2]
    kernel.run("alone = build(); fit(alone, batch_size=size, epochs=2, validation_split=0.25)")
    assert_equal_state(kernel, "best", "alone")


def test_a_model_passes_from_step_to_step(kernel):
    kernel.run("alone = build(); fit(alone); fit(alone)")
    kernel.run("%%step first\npassed = build()\nfit(passed);")
    kernel.run("%%step second\nfit(passed);")
    kernel.run("%pipeline")
    assert_equal_state(kernel, "passed", "alone")


def test_a_retry_goes_on_from_the_last_epoch(kernel):
    kernel.run("alone = build(); fit(alone, epochs=3)")
    kernel.run("""
        %%tfjob --retries 1
        def crash_once(epoch, logs):
            begun.append(epoch)
            if epoch == 2 and not os.path.exists("crashed"):
                os.mkdir("crashed"); os._exit(1)
        begun, retried = [], build()
        fit(retried, epochs=3, callbacks=[keras.callbacks.LambdaCallback(crash_once)]);
    """)
    assert kernel.value("begun") == [2]
    assert_equal_state(kernel, "retried", "alone")


def test_several_workers_train_separate_copies_only_if_asked_to(kernel, backend):
    if backend == "jax":  # tests/pytorch has the workers that share a `fit` on PyTorch
        refusal = f"Keras is set to use {backend}"
        before = kernel.value("len(mlt.runs())")
        assert refusal in kernel.fail("%%tfjob --workers 2\nfit(build())")
        assert kernel.value("len(mlt.runs())") == before
        assert refusal in kernel.fail("%%tfjob --workers 2\nbuild().train_on_batch(x, y)")

    kernel.run("%%tfjob --workers 2 --strategy none --as run\nfit(build());")
    assert kernel.value("[finding.code for finding in run.findings]") == ["separate-copies"]


@needs("jax")
def test_a_script_gets_the_backend_of_keras_json_and_so_do_its_outputs(tmp_path, monkeypatch):
    settings = write(tmp_path / "keras/keras.json", json.dumps({"backend": "jax"}))
    monkeypatch.setenv("KERAS_HOME", str(settings.parent))
    run = mlt.tfjob(write("train.py", SCRIPT)).wait()
    assert len(run.history["loss"]) == 2

    monkeypatch.delenv("KERAS_HOME")
    with Notebook() as kernel:
        kernel.run(f"import jupyter_mltrain as mlt; outputs = mlt.get({run.name!r}).outputs")
        assert kernel.value("outputs['backend'], len(outputs['model'].weights)") == ("jax", 2)


@needs("jax")
def test_env_gives_a_job_another_backend_than_the_notebooks():
    others = [name for name in ("tensorflow", "torch") if importlib.util.find_spec(name)]
    if not others:
        pytest.skip("needs a second back end")
    with Notebook() as kernel:
        kernel.run(f"%load_ext jupyter_mltrain\n%env KERAS_BACKEND={others[0]}")
        kernel.run(MODELS)
        kernel.run("""
            class Net(keras.Model):
                def __init__(self, factor=1.0): super().__init__(); self.factor = factor
            model, alone, lossy = build(), build(), Net(5.0)
            layer = model.layers[0]
            fit(model); fit(alone); fit(alone)
        """)
        line = "%%tfjob --env KERAS_BACKEND=jax\n"
        kernel.run(line + "history = fit(model); backend = keras.config.backend()")

        assert kernel.value("backend, keras.config.backend()") == ("jax", others[0])
        assert kernel.value("history.model is model")
        assert kernel.value("float(layer.factor.numpy() - model.layers[0].factor.numpy())") == 0
        kernel.run("fit(model); fit(alone)")
        assert_equal_state(kernel, "model", "alone")
        assert re.search("(get|from)_config", kernel.fail(line + "lossy"))
        kernel.run("layer = model.layers[0]")
        assert "shares" in kernel.fail(line + "model, layer")

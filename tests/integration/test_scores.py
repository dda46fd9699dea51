"""A Keras trial's score is that of the model which it returns, under a name that stays."""

import pytest
from support.runs import codes

import jupyter_mltrain as mlt

# The validation targets lie on the way to the training targets, so `val_loss` falls and rises.
OVERSHOOTING = """
import keras, numpy as np, jupyter_mltrain as mlt
from keras.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
x = np.random.RandomState(0).rand(16, 2).astype("float32")
y = x.sum(1) + 3
path = mlt.checkpoint_dir() / "best.keras"
keras.utils.set_random_seed(1)

def build():
    layers = [keras.Input((2,)), keras.layers.BatchNormalization(), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model

def fit(*callbacks):
    model.fit(x, y, epochs=6, validation_data=(x, y * 0.3), callbacks=list(callbacks))

model = build()
"""
EVALUATION = "\ntrue = model.evaluate(x, y * 0.3, verbose=0)"
STOPPING = "EarlyStopping(patience=3, restore_best_weights=True)"


def search(endings, **options):
    """Run a trial for each way to train, and return them by its name."""
    code = f"{OVERSHOOTING}\nending = ''\n"
    code += "".join(f"if ending == {name!r}: {line}\n" for name, line in endings.items())
    options = {"minimize": "val_loss", "algorithm": "grid", **options}
    run = mlt.experiment(code + EVALUATION, params={"ending": list(endings)}, **options).wait()
    return {trial.params["ending"]: trial for trial in run.trials}


def test_the_score_follows_the_weights_however_they_are_restored():
    saving = "fit(ModelCheckpoint(path, save_best_only=True))"
    trials = search(
        {
            "saved": saving,
            "stopped": f"fit({STOPPING})",
            "weights": f"{saving}; model.load_weights(path)",
            "loaded": f"{saving}; model = keras.models.load_model(path)",
        }
    )

    for name, trial in trials.items():
        curve = trial.history["val_loss"]
        assert min(curve) < curve[-1]
        assert trial.value == (curve[-1] if name == "saved" else min(curve))
        assert trial.value == pytest.approx(trial.outputs["true"], rel=1e-4)
        assert codes(trial) == []


def test_the_restored_epoch_is_found_on_two_workers_and_after_a_retry():
    once = "epoch == 3 and not path.exists() and (path.touch(), 1 / 0)"
    crash = f"LambdaCallback(on_epoch_begin=lambda epoch, _: {once})"
    [trial] = search({"retried": f"fit({STOPPING}, {crash})"}, workers=2, retries=1).values()

    assert "ZeroDivisionError" in trial.logs()
    assert trial.value == min(trial.history["val_loss"][:3]) < trial.history["val_loss"][-1]
    assert trial.value == pytest.approx(trial.outputs["true"], rel=1e-4)


def test_a_score_that_may_not_be_the_models_is_pointed_out():
    trials = search(
        {"refitted": "fit(); model.fit(x, y)", "folds": "fit(); model = build(); fit()"}
    )

    assert codes(trials["refitted"]) == ["score-of-other-weights"]
    assert "2 models have reported `val_loss`" in trials["folds"].findings[0].message


def test_metrics_have_the_same_names_each_time_a_cell_runs(notebook):
    notebook.run("import keras, numpy as np\nx, y = np.random.rand(8, 2), np.arange(8) % 2")
    cell = """
model = keras.Sequential([keras.layers.Dense(1, "sigmoid")])
for _ in range(stages):
    model.compile("sgd", "binary_crossentropy", metrics=[keras.metrics.AUC()])
    history = model.fit(x, y, validation_data=(x, y))
"""
    for _ in range(2):
        notebook.run(f"stages = 1\nget_ipython().run_cell_magic('tfjob', '', {cell!r})")
        assert "val_auc" in notebook.value("history.history")

    notebook.run("keras.metrics.AUC()")
    notebook.run(f"%%experiment --maximize val_auc --param stages={{[2]}} --as run{cell}")
    assert notebook.value("len(run.history['val_auc'])") == 2
    assert notebook.value("[run.best.value] == history.history['val_auc_1']")

"""Retries and `resume` under Lightning and transformers."""

import pytest
from support.trainer_cases import DATA, LIGHTNING, TRANSFORMERS

pytest.importorskip("lightning")

# Each function trains one model, and notes the steps that it runs. `stop` is a step that raises.
FITS = """
import shutil
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint

class Stop(Exception):
    pass

def note(steps, step, stop):
    if step == stop:
        raise Stop
    steps.append(step)

def by_lightning(name, stop=None, lr=0.1, **limit):
    steps = []
    model = Lit(lr, dropout=0.2)
    noting = LambdaCallback(on_train_batch_start=lambda t, *_: note(steps, t.global_step, stop))
    best = ModelCheckpoint(monitor="val_loss", mode="max")  # the first epoch's, which gets lost
    trainer = L.Trainer(default_root_dir=name, callbacks=[noting, best], **limit, **QUIET)
    trainer.fit(model, DataLoader(data, 8, shuffle=True), DataLoader(data, 8))
    weights = flat(model).tolist()
    [at_best] = trainer.validate(model, DataLoader(data, 8), ckpt_path="best", verbose=False)
    return steps, [*weights, at_best["val_loss"], trainer.current_epoch]

class Noting(transformers.TrainerCallback):
    def __init__(self, steps, stop):
        self.steps, self.stop = steps, stop
    def on_step_begin(self, args, state, control, **_):
        note(self.steps, state.global_step, self.stop)

def by_transformers(name, stop=None, patience=9, lora=False, **more):
    steps = []
    model = bert(dropout=0.2)
    if lora:
        import peft
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2))
    args = arguments(
        f"{name}/{mlt.replica().name}",  # as pods share no disk
        save_strategy="epoch", load_best_model_at_end=True, **more,
    )
    callbacks = [Noting(steps, stop), transformers.EarlyStoppingCallback(patience, 1.0)]
    trainer = Trainer(model, args, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)
    output = trainer.train()
    results = [output.training_loss, output.global_step, trainer.evaluate()["eval_loss"]]
    return steps, flat(model).tolist() + results
"""


@pytest.fixture
def notebook(notebook):
    notebook.run(DATA + LIGHTNING + TRANSFORMERS + FITS)
    return notebook


def test_a_retry_ends_as_an_undisturbed_run_does(notebook):
    notebook.run("""
        %%pytorchjob retried --workers 2 --retries 1 --as run --out first,second
        import json, pathlib
        first = None
        notes = pathlib.Path(f"first-{mlt.replica().name}.json")
        second = {}
        for name, fit, settings in [
            ("epochs", by_lightning, dict(max_epochs=3)),
            ("steps", by_lightning, dict(max_steps=11)),
            ("stopping", by_transformers, dict(num_train_epochs=9, patience=2)),
            ("lora", by_transformers, dict(max_steps=7, lora=True)),
        ]:
            for stop in (None, 6):
                try:
                    second[f"{name} {stop}"] = fit(
                        "lost", None if notes.exists() else stop, **settings
                    )
                except Stop:
                    pass
        if not notes.exists():
            notes.write_text(json.dumps(second))
            torch.distributed.barrier()
            shutil.rmtree("lost", ignore_errors=True)
            torch.distributed.barrier()
            os._exit(1)
        first = json.loads(notes.read_text())
    """)
    first, second, codes = notebook.value("first, second, codes(run)")
    assert codes == ["restarted"]
    for name, last_step in (("epochs", 12), ("steps", 11), ("stopping", 12), ("lora", 7)):
        steps, expected = first[f"{name} None"]
        assert steps == list(range(last_step))
        assert second[f"{name} None"] == ([], expected)
        steps, results = second[f"{name} 6"]
        assert 0 < steps[0] <= 6
        assert results == pytest.approx(expected, abs=1e-6)


def test_a_fold_does_not_get_the_checkpoint_of_one_that_a_retry_skips(notebook):
    notebook.run("""
        %%pytorchjob folds --retries 1 --as run --out gaps
        def lightning_fold(indices, lr):
            model = Lit()
            model.rate = lr  # which is not among its `hparams`
            model.configure_optimizers = lambda: torch.optim.SGD(model.parameters(), model.rate)
            loader = DataLoader(torch.utils.data.Subset(data, indices), 8)
            L.Trainer(max_epochs=1, enable_checkpointing=False, **QUIET).fit(model, loader)
            return model

        def transformers_fold(indices, lr):
            args = arguments(num_train_epochs=1, eval_strategy="no", learning_rate=lr)
            trainer = Trainer(bert(), args, train_dataset=[rows[i] for i in indices])
            trainer.train()
            return trainer.model

        is_retry = os.path.exists("done")
        folds = [(range(16), 0.1), (range(16, 32), 0.1), (range(16), 0.2)]
        weights = []
        for fit in (lightning_fold, transformers_fold):
            for fold in folds[1:] if is_retry else folds[:1]:
                weights.append(flat(fit(*fold)))
        if not is_retry:
            torch.save(weights, "done")
            os._exit(1)
        firsts = torch.load("done")
        gaps = [float((each - firsts[i // 2]).abs().max()) for i, each in enumerate(weights)]
    """)
    assert notebook.value("codes(run)") == ["restarted"]
    assert min(notebook.value("gaps")) > 1e-4


def test_a_retry_with_other_data_says_that_it_starts_again(notebook):
    notebook.run("""
        %%pytorchjob changed --retries 1 --as run --out steps
        is_retry = os.path.exists("begun")
        open("begun", "w").close()
        data = TensorDataset(X + is_retry, y)
        steps, _ = by_lightning("logs", None if is_retry else 10, max_epochs=2)
    """)
    assert notebook.value("steps, codes(run)") == (list(range(16)), ["restarted", "not-resumed"])


def test_resume_adds_epochs_to_lightning_with_a_new_rate(notebook):
    notebook.run("lr = 0.1")
    notebook.run("""
        %%pytorchjob short --as run
        steps, results = by_lightning("logs", lr=lr, max_epochs=2)
    """)
    notebook.run("longer = run.resume(epochs=3, lr=0.0).wait()")
    assert notebook.value("longer.outputs['steps']") == list(range(16, 24))
    assert notebook.value("longer.outputs['results'][:-1] == results[:-1]")
    assert notebook.value("set(codes(longer))") == {"resumed-with-changes"}
    before, after = notebook.value("run.history['val_loss'], longer.history['val_loss']")
    assert after[:2] == before[:2]
    assert after[-2:] == [before[1], before[0]]  # the new epoch, and the best checkpoint


@pytest.mark.thorough
def test_resume_of_peft_with_more_workers_trains_the_epochs_that_are_left(notebook):
    notebook.run("""
        %%pytorchjob short --as run
        steps, results = by_transformers("out", lora=True, num_train_epochs=2)
    """)
    notebook.run("longer = run.resume(epochs=3, workers=2).wait()")
    assert notebook.value("steps") == list(range(16))
    assert notebook.value("longer.outputs['steps']") == [8, 9, 10, 11]
    before, after = notebook.value("run.history['eval_loss'], longer.history['eval_loss']")
    assert after[:2] == before[:2]

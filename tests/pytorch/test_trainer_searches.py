"""Searches whose objective comes from what Lightning and transformers log."""

import pytest
from support.trainer_cases import DATA, LIGHTNING, TRANSFORMERS

pytest.importorskip("lightning")

# Keeps the trials in step, so that they would write the same files at the same time.
MEET = """
import glob, time
def meet(place):
    open(f"{place}-{os.getpid()}", "w").close()
    while len(glob.glob(f"{place}-*")) < 2:
        time.sleep(0.05)
"""


def test_lightning_is_scored_by_the_checkpoint_that_the_trial_loads(notebook):
    notebook.run(DATA + LIGHTNING + MEET)
    notebook.run("""
        %%experiment lightning --minimize val_loss --param lr=0.01,0.1 --parallel 2 --as search
        model = Lit(lr)
        worst = L.pytorch.callbacks.ModelCheckpoint("kept", "first", monitor="val_loss", mode="max")
        trainer = L.Trainer(max_epochs=3, callbacks=[worst])
        version = trainer.logger.version
        meet("numbered")
        trainer.fit(model, DataLoader(data, 8), DataLoader(data, 8))
        meet("trained")
        model = Lit.load_from_checkpoint("kept/first.ckpt")
        assert gap(model, Lit.load_from_checkpoint(worst.best_model_path)) == 0
        held_out = DataLoader(TensorDataset(X, 1 - y), 8)
        trainer.validate(model, held_out, verbose=False)
        model.test_step = model.validation_step
        trainer.test(model, held_out, verbose=False)
        mlt.log(version=version, rate=model.hparams.lr)
    """)
    trials = notebook.value("[(t.params['lr'], t.value, dict(t.history)) for t in search.trials]")
    assert {history["version"][0] for _, _, history in trials} == {0, 1}
    for rate, score, history in trials:
        assert history["rate"] == [rate]
        assert len(history["val_loss"]) == 3
        assert score == history["val_loss"][0] > history["val_loss"][-1]
    assert notebook.value("codes(search)") == []


def test_a_pretrained_model_is_scored_by_its_own_best_checkpoint(notebook):
    notebook.run(DATA + TRANSFORMERS + MEET)
    notebook.run("""
        class Meeting(transformers.TrainerCallback):
            def on_save(self, args, state, control, **_):
                meet(f"saved{state.global_step}")
    """)
    notebook.run("""
        %%experiment bert --minimize eval_loss --param lr=1e-4,1e-3 --parallel 2 --as search
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2", num_labels=2, num_hidden_layers=1
        )
        model.bert.embeddings.requires_grad_(False)
        args = arguments(
            learning_rate=lr, save_strategy="epoch", save_only_model=True,
            load_best_model_at_end=True, greater_is_better=True,
        )
        few = rows[:16]
        unused = TrainingArguments("other", warmup_steps=2, seed=42)
        assert unused.warmup_steps == 2
        trainer = Trainer(model, args, train_dataset=few, eval_dataset=few, callbacks=[Meeting()])
        trainer.train()
        trainer.evaluate(rows[16:20])
        Trainer(model, args, eval_dataset=rows[20:24]).evaluate()
        mlt.log(measured=trainer.predict(few).metrics["test_loss"])
    """)
    trials = notebook.value("[(t.value, dict(t.history)) for t in search.trials]")
    assert len({score for score, _ in trials}) == 2
    for score, history in trials:
        assert len(history["eval_loss"]) == 2
        assert score == max(history["eval_loss"]) == pytest.approx(history["measured"][0])
    assert notebook.value("codes(search)") == []
    listed = [name for name in notebook.value("dict(search.parameters)") if "unused." in name]
    assert sorted(listed) == ["unused.output_dir", "unused.seed", "unused.warmup_steps"]
    assert notebook.value("trainer.model is model, trainer.state.global_step") == (True, 4)


@pytest.mark.thorough
def test_an_evaluation_after_training_counts_unless_it_is_of_other_data(notebook):
    notebook.run(DATA + TRANSFORMERS)
    notebook.run("""
        %%experiment --minimize eval_loss --param has_validation=True,False --as search
        validation, test = rows[:8], rows[8:16]
        args = arguments(num_train_epochs=1, eval_strategy="no")
        own = validation if has_validation else None
        trainer = Trainer(bert(), args, train_dataset=rows, eval_dataset=own)
        trainer.train()
        mlt.log(validated=trainer.evaluate(validation)["eval_loss"])
        mlt.log(tested=trainer.evaluate(test)["eval_loss"])
    """)
    trials = (
        "[(t.params['has_validation'], t.value, dict(t.history), codes(t)) for t in search.trials]"
    )
    trials = notebook.value(trials)
    assert len(trials) == 2
    for has_validation, score, history, codes in trials:
        assert [score] == history["validated"] != history["tested"]
        assert codes == ([] if has_validation else ["objective-ambiguous"])


@pytest.mark.thorough
def test_a_trial_of_transformers_that_is_behind_is_pruned(notebook):
    notebook.run(DATA + TRANSFORMERS)
    notebook.run("""
        %%experiment pruned --minimize eval_loss --param lr=0.01,0.02,0.03,0.0 --parallel 1 \
--algorithm grid --early-stop median --start lr=0.01 --start lr=0.02 --start lr=0.03 --as search
        import time
        class Waiting(transformers.TrainerCallback):
            def on_evaluate(self, *args, **kwargs):
                time.sleep(0 if lr else 5)
        args = arguments(num_train_epochs=20, learning_rate=lr, per_device_train_batch_size=32)
        easy = [{**row, "labels": 0} for row in rows]
        Trainer(bert(), args, train_dataset=easy, eval_dataset=easy, callbacks=[Waiting()]).train()
    """)
    trials = notebook.value("{t.params['lr']: (t.status, dict(t.history)) for t in search.trials}")
    status, history = trials[0.0]
    assert status == "Pruned"
    assert len(history["eval_loss"]) < 20


@pytest.mark.thorough
def test_a_trial_of_lightning_that_is_behind_is_pruned(notebook):
    notebook.run(DATA + LIGHTNING)
    notebook.run("""
        %%experiment pruned --minimize val_loss --param lr=0.1,0.2,0.3,0.0 --parallel 1 \
--algorithm grid --early-stop median --start lr=0.1 --start lr=0.2 --start lr=0.3 --as search
        import time
        waiting = L.pytorch.callbacks.LambdaCallback(
            on_train_epoch_end=lambda trainer, _: time.sleep(0 if lr else 5)
        )
        trainer = L.Trainer(max_epochs=20, callbacks=[waiting], **QUIET)
        trainer.fit(Lit(lr), DataLoader(data, 32), DataLoader(data, 64))
    """)
    statuses = notebook.value("{t.params['lr']: t.status for t in search.trials}")
    assert statuses[0.0] == "Pruned"

"""Accelerate, Lightning and transformers on two workers, after they have run in the notebook.

With a batch of 8 on each worker, every one of them must equal one process with a batch of 16.
"""

import pytest
from support.trainer_cases import DATA, LIGHTNING, TRANSFORMERS

pytest.importorskip("lightning")

ACCELERATE = """
from accelerate import Accelerator, notebook_launcher
def accelerated(model, batch, accelerator):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    wrapped, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(data, batch))
    for xb, yb in loader:
        optimizer.zero_grad(); accelerator.backward(F.cross_entropy(wrapped(xb), yb))
        optimizer.step()
    accelerator.log({"batches": len(loader)})
    return accelerator.num_processes, type(wrapped).__name__, len(loader)
"""


def test_accelerate(notebook):
    notebook.run(DATA + ACCELERATE)
    notebook.run("""
        net = nn.Linear(8, 2)
        accelerated(net, 8, Accelerator(cpu=True))
        expected = copy.deepcopy(net)
        for _ in range(3):
            accelerated(expected, 16, Accelerator(cpu=True))
    """)
    notebook.run("""
        %%pytorchjob accelerate --workers 2 --as run
        seen = [accelerated(net, 8, Accelerator()), accelerated(net, 8, Accelerator(cpu=True))]
        notebook_launcher(lambda: seen.append(accelerated(net, 8, Accelerator())), num_processes=2)
    """)
    assert notebook.value("seen, codes(run)") == ([(2, "DistributedDataParallel", 4)] * 3, [])
    assert notebook.value("gap(net, expected)") < 1e-5
    assert notebook.value("run.history['batches']") == [4, 4, 4]

    notebook.run("""
        accelerator = Accelerator(cpu=True)
        accelerated(net, 8, accelerator); accelerated(expected, 8, accelerator)
        accelerated(expected, 16, accelerator)
    """)
    notebook.run(
        "%%pytorchjob earlier --workers 2 --as run\nseen = accelerated(net, 8, accelerator)"
    )
    assert notebook.value("seen, codes(run)") == ((2, "DistributedDataParallel", 4), [])
    assert notebook.value("gap(net, expected)") < 1e-5


def test_lightning(notebook):
    notebook.run(DATA + LIGHTNING)
    notebook.run("""
        import pytorch_lightning as pl
        class Older(Steps, pl.LightningModule):
            def prepare_data(self):
                open("prepared", "a").write(str(self.global_rank))

        import torchmetrics
        class Scored(Lit):
            def __init__(self):
                super().__init__()
                self.rows = torchmetrics.SumMetric()
            def predict_step(self, batch):
                return batch[0]
            def test_step(self, batch):
                self.rows.update(len(batch[0]))
                self.log("rows", self.rows)

        class Counting(Lit):
            def __init__(self):
                super().__init__()
                self.trained, self.logged, self.kept = (torchmetrics.SumMetric() for _ in "123")
                self.firsts, self.seen = [], []
            def training_step(self, batch, index):
                self.trained.update(len(batch[0]))
                return self.net(batch[0]).mean()
            def validation_step(self, batch, index):
                self.firsts.append(batch[0][:, 0])
                self.logged.update(len(batch[0])); self.kept.update(len(batch[0]))
                self.log("by_metric", self.logged)
                self.log("by_sum", float(len(batch[0])), reduce_fx="sum")
                self.log("by_sync", float(len(batch[0])), reduce_fx="sum", sync_dist=True)
                self.log("mean", batch[0].mean())
            def on_validation_epoch_end(self):
                firsts = torch.cat(self.firsts); self.firsts.clear()
                self.log("median", firsts.median())
                self.log("gathered", float(self.all_gather(firsts).numel()))
                self.log("trained", self.trained.compute()); self.trained.reset()
            def on_train_epoch_end(self):
                values = {**self.trainer.callback_metrics, "kept": self.kept.compute()}
                self.seen.append({name: float(value) for name, value in values.items()})

        def validated():
            model = Counting()
            trainer = L.Trainer(max_epochs=2, num_sanity_val_steps=0, logger=False, **QUIET)
            trainer.fit(model, DataLoader(data, 8), DataLoader(TensorDataset(X[:61], y[:61]), 8))
            return model.seen
        expected_seen = validated()

        def fit(trainer, model, batch):
            # Lightning would shuffle the rows as it shares them out.
            sampler = DistributedSampler(data, 2, mlt.replica().rank, shuffle=False)
            loader = DataLoader(data, batch, sampler=sampler if mlt.replica().count > 1 else None)
            trainer.fit(model, loader, DataLoader(data, batch))
            return model

        def by_fabric(fabric, batch):
            model = Lit().net
            wrapped, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
            for xb, yb in fabric.setup_dataloaders(DataLoader(data, batch)):
                optimizer.zero_grad(); fabric.backward(F.cross_entropy(wrapped(xb), yb))
                optimizer.step()
            fabric.log("workers", fabric.world_size)
            return model

        alone = L.Trainer(max_epochs=2, **QUIET)
        expected = fit(alone, Lit(), 16)
        fabric = L.Fabric()
        expected_of_fabric = by_fabric(fabric, 16)
        earlier = L.Trainer(max_epochs=2)
        earlier.validate(Lit(), DataLoader(data, 8), verbose=False)
    """)
    cell = notebook.run("""
        %%pytorchjob lightning --workers 2 --as run
        seen = validated()
        explicit = dict(accelerator="cpu", devices=1, num_nodes=2, strategy="ddp")
        models = [
            fit(L.Trainer(max_epochs=2, **explicit, **QUIET), Lit(), 8),
            fit(earlier, Lit(), 8),
            fit(pl.Trainer(max_epochs=2, logger=False, **QUIET), Older(), 8),
            fit(L.Trainer(max_epochs=2, devices=4, strategy="ddp_notebook", **QUIET), Lit(), 8),
        ]
        earlier.validate(models[1], DataLoader(data, 8), verbose=False)
        of_fabric = [by_fabric(L.Fabric(), 8), by_fabric(fabric, 8)]

        # Each worker has a folder of its own, as in a pod, with an older file of that name.
        os.makedirs(mlt.replica().name); os.chdir(mlt.replica().name)
        open("saved.ckpt", "w").close()
        earlier.save_checkpoint("saved.ckpt")
        assert gap(Lit.load_from_checkpoint("saved.ckpt"), models[1]) == 0
        os.chdir("..")

        scored = Scored()
        odd = DataLoader(TensorDataset(X[:63], y[:63]), 8)
        predicted = torch.cat(L.Trainer(**QUIET).predict(scored, odd))
        counts = L.Trainer(**QUIET).test(scored, odd, verbose=False)
        if mlt.replica().is_chief:
            counts += L.Trainer(devices=1, **QUIET).test(scored, odd, verbose=False)
    """)
    assert notebook.value("torch.equal(predicted, X[:63]), counts") == (True, [{"rows": 63}] * 2)
    seen, expected_seen = notebook.value("seen, expected_seen")
    assert seen == list(map(pytest.approx, expected_seen))
    assert (seen[1]["by_sum"], seen[1]["kept"], seen[1]["trained"]) == (61, 122, 64)
    assert notebook.value("codes(run)") == ["stays-in-the-job", "devices-replaced"]  # for `chdir`
    assert notebook.value("max(gap(model, expected) for model in models)") < 1e-5
    assert notebook.value("max(gap(model, expected_of_fabric) for model in of_fabric)") < 1e-5
    assert notebook.value("open('prepared').read()") == "0"
    history = notebook.value("dict(run.history)")
    assert history["workers"] == [2, 2]
    assert len(history["train_loss"]) == len(history["val_loss"]) - 1 == 8
    # It is that of all rows, although the module does not ask for `sync_dist`.
    of_all_rows = notebook.value("float(alone.callback_metrics['val_loss'])")
    assert history["val_loss"][1::2] == pytest.approx([of_all_rows] * 4, abs=1e-5)
    assert "Epoch 2 - " in notebook.value("run.logs()")
    assert "it/s" not in cell.stdout + cell.stderr
    again = notebook.value("earlier.validate(models[1], DataLoader(data, 8), verbose=False)")
    assert again == [{"val_loss": pytest.approx(of_all_rows, abs=1e-5)}]
    assert "Epoch 2/2" in notebook.value("run._repr_html_()")


def test_transformers(notebook):
    notebook.run(DATA + TRANSFORMERS)
    notebook.run("""
        import peft
        def with_lora():
            return peft.get_peft_model(bert(), peft.LoraConfig(task_type="SEQ_CLS", r=2))
        def make(model, args):
            return Trainer(model, args, train_dataset=rows, eval_dataset=rows)

        SGD = dict(optim="sgd", learning_rate=0.5, logging_steps=4)
        alone = make(with_lora(), arguments(per_device_train_batch_size=16, **SGD))
        alone.train()
        earlier_arguments = arguments(**SGD)
        earlier = make(with_lora(), arguments(**SGD))
        earlier.evaluate()

        texts = [
            {"input_ids": ids, "labels": ids.masked_fill(torch.arange(4) <= i % 3, -100)}
            for i, ids in enumerate(row["input_ids"] for row in rows)
        ]
        def uneven_losses(classifier, llama):  # the last batch is not full, on either worker
            return [
                make(model, arguments()).predict(examples[:count]).metrics["test_loss"]
                for model, examples in [(classifier, rows), (llama, texts)]
                for count in (3, 17, 24, 29)
            ]
        class Dividing(Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
                logits = model(inputs["input_ids"]).logits[:, :-1].transpose(1, 2)
                total = F.cross_entropy(logits, inputs["labels"][:, 1:], reduction="sum")
                return total / num_items_in_batch
        class Multiplying(Dividing):  # as written for `torchrun`
            def compute_loss(self, *args, **kwargs):
                return super().compute_loss(*args, **kwargs) * self.accelerator.num_processes
        class Delegating(Trainer):
            def compute_loss(self, *args, **kwargs):
                return super().compute_loss(*args, **kwargs)

        def language_model(batch, kind=Trainer):  # a mean over labels, of which rows have 1 to 3
            torch.manual_seed(3)
            config = transformers.LlamaConfig(
                vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=1,
                intermediate_size=8,
            )
            args = arguments(
                per_device_train_batch_size=batch, gradient_accumulation_steps=2, **SGD,
                eval_strategy="no", logging_strategy="no", disable_tqdm=False,
            )
            model = transformers.LlamaForCausalLM(config)
            kind(model, args, train_dataset=texts).train()
            return model
        expected_llama = language_model(16)
    """)
    notebook.run("""
        %%pytorchjob transformers --workers 2 --as run
        steps = [earlier.train().global_step]
        models = [earlier.model, with_lora(), with_lora()]
        steps.append(make(models[1], earlier_arguments).train().global_step)
        trainer = make(models[2], arguments(**SGD))
        steps.append(trainer.train().global_step)
        llama = language_model(8)
        llamas = [llama, *(language_model(8, kind) for kind in (Dividing, Multiplying, Delegating))]
        uneven = uneven_losses(models[2], llama)
        saving = make(llama, arguments())
        for folder in ("shared", mlt.replica().name):  # the second as in pods
            saving.save_model(folder)
            assert gap(type(llama).from_pretrained(folder), llama) == 0
        if mlt.replica().is_chief:
            saving.save_model("chiefs")
            llama.save_pretrained("chiefs")
        for folder in ("direct", f"direct-{mlt.replica().name}"):
            llama.save_pretrained(folder)
            assert gap(type(llama).from_pretrained(folder), llama) == 0
            models[2].save_pretrained(f"{folder}/lora")
            assert gap(peft.PeftModel.from_pretrained(bert(), f"{folder}/lora"), models[2]) == 0
            files = transformers.BertTokenizer({"[UNK]": 0, "word": 1}).save_pretrained(folder)
            assert files and all(map(os.path.isfile, files))
            assert transformers.BertTokenizer.from_pretrained(folder).vocab["word"] == 1
    """)
    assert notebook.value("steps, [each.message for each in run.findings]") == ([8, 8, 8], [])
    assert notebook.value("gap(alone.model, with_lora())") > 1e-3
    assert notebook.value("max(gap(model, alone.model) for model in models)") < 1e-5
    gaps = notebook.value("[gap(each, expected_llama) for each in llamas]")
    assert gaps == pytest.approx([0] * 4, abs=1e-5)
    uneven, expected = notebook.value("uneven, uneven_losses(models[2], llama)")
    assert uneven == pytest.approx(expected, abs=1e-5)
    history = notebook.value("dict(run.history)")
    logged = notebook.value("alone.state.log_history")
    for name in ("loss", "eval_loss", "train_loss"):
        values = [entry[name] for entry in logged if name in entry]
        assert history[name][: 3 * len(values)] == pytest.approx(values * 3, abs=1e-5)
    assert "eval_runtime" not in history
    assert notebook.value("trainer.evaluate()['eval_loss']") == pytest.approx(
        history["eval_loss"][-1], abs=1e-5
    )


@pytest.mark.thorough
def test_three_workers_equal_one_process(notebook):
    notebook.run(DATA + LIGHTNING + TRANSFORMERS + ACCELERATE)
    notebook.run("""
        validation = TensorDataset(X[48:], y[48:])  # which three cannot share evenly
        data = TensorDataset(X[:48], y[:48])
        def train_all(batch):
            me = mlt.replica()
            by_lightning, by_accelerate = Lit(), Lit().net
            sampler = DistributedSampler(data, me.world_size, me.rank or 0, shuffle=False)
            lightning = L.Trainer(max_epochs=2, logger=False, **QUIET)
            loader = DataLoader(data, batch, sampler=sampler)
            lightning.fit(by_lightning, loader, DataLoader(validation, 8))
            accelerated(by_accelerate, batch, Accelerator(cpu=True))
            args = arguments(per_device_train_batch_size=batch, optim="sgd", learning_rate=0.5)
            trainer = Trainer(bert(), args, train_dataset=rows[:48], eval_dataset=rows[47:])
            trainer.train()
            trainer.model.save_pretrained("saved")
            loaded = type(trainer.model).from_pretrained("saved")
            losses = [lightning.callback_metrics["val_loss"], trainer.evaluate()["eval_loss"]]
            return [by_lightning, by_accelerate, loaded], list(map(float, losses))
        expected, expected_losses = train_all(12)
    """)
    notebook.run("%%pytorchjob three --workers 3 --as run\nmodels, losses = train_all(4)")
    assert notebook.value("list(map(gap, models, expected))") == pytest.approx([0] * 3, abs=1e-5)
    losses, expected_losses = notebook.value("losses, expected_losses")
    assert losses == pytest.approx(expected_losses, abs=1e-5)

"""What two workers have wrapped, prepared or sharded comes back whole, for one process."""

import pytest
from support.commands import mltrain
from support.kernels import Notebook

SETUP = """
%reset -f
import copy, torch, torch.distributed as dist, torch.nn as nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
torch.manual_seed(0)
x = torch.randn(12, 4)
y = (x[:, 0] > 0).long()

def make():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 5), nn.Linear(5, 2))

def adam(model):
    return torch.optim.Adam(model.parameters(), 0.05)

def train(model, optimizer):
    rows = slice(dist.get_rank(), None, 2) if dist.is_initialized() else slice(None)
    for _ in range(2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()

def gap(model, other):
    assert list(model.state_dict()) == list(other.state_dict())
    return float((model(x) - other(x)).detach().abs().max())

here = make()
here_optimizer = adam(here)
train(here, here_optimizer)
"""
MESSAGES = "[each.message for each in run.findings]"


@pytest.fixture(scope="module")
def started_kernel(home, tmp_path_factory):
    with Notebook() as kernel:
        kernel.run(f"%cd -q {tmp_path_factory.mktemp('groups')}\n%load_ext jupyter_mltrain")
        yield kernel


@pytest.fixture
def kernel(started_kernel):
    started_kernel.run(SETUP)
    return started_kernel


def test_sharded_models_and_their_optimizers_train_on_in_the_notebook(kernel):
    kernel.run("second, first = make(), make()")
    kernel.run("""
        %%pytorchjob --workers 2 --as run
        from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
        from torch.distributed.fsdp.wrap import ModuleWrapPolicy
        dist.init_process_group("gloo")
        fully_shard(second[0]); fully_shard(second)
        second_optimizer = adam(second)
        train(second, second_optimizer)
        second(x)

        on_cpu = dict(device_id=torch.device("cpu"))
        by_layer = dict(auto_wrap_policy=ModuleWrapPolicy([nn.Linear]), use_orig_params=True)
        wrapped = FullyShardedDataParallel(first, **by_layer, **on_cpu)
        first_optimizer = adam(wrapped)
        train(wrapped, first_optimizer)

        flat = FullyShardedDataParallel(make(), **on_cpu)
        flat_optimizer = adam(flat)
        train(flat, flat_optimizer)

        loader = DataLoader(x, 4, sampler=DistributedSampler(x))
        dist.destroy_process_group()
    """)
    lost, *others = kernel.value(MESSAGES)
    assert others == [], lost
    assert "`flat_optimizer` did not come back" in lost and "use_orig_params=True" in lost
    assert max(kernel.value("[gap(each, here) for each in (second, first, flat)]")) < 1e-5
    assert kernel.value("wrapped is first, type(second).__name__") == (True, "Sequential")
    assert kernel.value("sum(map(len, loader))") == 12

    kernel.run("train(second, second_optimizer); train(first, first_optimizer)")
    kernel.run("train(here, here_optimizer)")
    assert max(kernel.value("[gap(each, here) for each in (second, first)]")) < 1e-5


def test_what_accelerate_has_prepared_goes_on_accumulating_in_the_notebook(kernel):
    kernel.run("""
        def epoch():
            for rows, labels in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(nn.functional.cross_entropy(model(rows), labels))
                    optimizer.step(); scheduler.step(); optimizer.zero_grad()
            return int(next(iter(optimizer.state.values()))["step"])
    """)
    kernel.run("""
        %%pytorchjob --workers 2 --as run
        from accelerate import Accelerator
        accelerator = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=2)
        model = make()
        optimizer = adam(model)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        model, optimizer, scheduler, loader = accelerator.prepare(
            model, optimizer, scheduler, DataLoader(TensorDataset(x, y), 3, shuffle=True)
        )
        steps = epoch()
    """)
    assert kernel.value(MESSAGES) == []
    assert kernel.value("steps, epoch(), accelerator.num_processes") == (1, 3, 1)
    assert kernel.value("len(accelerator.gather_for_metrics(model(x)))") == 12
    assert kernel.value("accelerator.unwrap_model(model) is model")


def test_lightnings_trainer_predicts_and_fits_on_in_the_notebook(kernel):
    kernel.run("""
        import lightning as L, torchmetrics
        class Lit(L.LightningModule):
            def __init__(self, rate=0.05):
                super().__init__()
                self.save_hyperparameters()
                self.net, self.accuracy = make(), torchmetrics.Accuracy("multiclass", num_classes=2)
            def training_step(self, batch, _):
                return nn.functional.cross_entropy(self.net(batch[0]), batch[1])
            def validation_step(self, batch, _):
                self.accuracy(self.net(batch[0]), batch[1])
                self.log("accuracy", self.accuracy)
                self.log("loss", self.training_step(batch, _), sync_dist=True)
            def predict_step(self, batch, _):
                return self.net(batch[0])
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters(), self.hparams.rate)
        lit, loader = Lit(), DataLoader(TensorDataset(x, y), 6)
        net = lit.net
    """)
    kernel.run("""
        %%pytorchjob --workers 2 --as run
        trainer = L.Trainer(max_epochs=2, accelerator="cpu", devices=1, num_nodes=2, strategy="ddp")
        trainer.fit(lit, loader, loader)
    """)
    assert kernel.value(MESSAGES) == []
    assert kernel.value("gap(net, here)") < 1e-5
    assert kernel.value("trainer.global_step, trainer.world_size") == (2, 1)
    assert kernel.value("lit.trainer is trainer and trainer.state.finished")
    assert kernel.value("torch.allclose(torch.cat(trainer.predict(lit, loader)), net(x))")
    kernel.run("(scores,) = trainer.validate(lit, loader, verbose=False)")
    accuracy = kernel.value("float((net(x).argmax(1) == y).float().mean())")
    assert kernel.value("scores['accuracy']") == pytest.approx(accuracy)
    kernel.run("trainer.save_checkpoint('last.ckpt'); trainer.fit_loop.max_epochs = 3")
    kernel.run("trainer.fit(lit, loader)")
    assert kernel.value("trainer.global_step, dist.is_initialized()") == (4, False)


def test_transformers_trainer_with_peft_evaluates_in_the_notebook(kernel):
    kernel.run("""
        import peft, transformers as hf
        name = "sentence-transformers/all-MiniLM-L6-v2"
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        base = hf.AutoModelForSequenceClassification.from_pretrained(name, num_hidden_layers=1)
        lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query"])
        model = peft.get_peft_model(base, lora)
        texts = ["good", "bad", "very good", "very bad"] * 2
        data = [tokenizer(text) | {"labels": int("good" in text)} for text in texts]
        adapter = base.bert.encoder.layer[0].attention.self.query.lora_B["default"].weight
    """)
    kernel.run("""
        %%pytorchjob --workers 2 --as run
        args = hf.TrainingArguments("out", per_device_train_batch_size=2, num_train_epochs=1,
                                    learning_rate=0.01, save_strategy="no", use_cpu=True)
        trainer = hf.Trainer(model, args, train_dataset=data, eval_dataset=data,
                             processing_class=tokenizer)
        trainer.train()
        logits = torch.tensor(trainer.predict(data).predictions)
    """)
    assert kernel.value(MESSAGES) == []
    assert kernel.value("trainer.model is model and bool(adapter.any())")
    assert kernel.value("trainer.state.global_step, trainer.args.world_size") == (2, 1)
    kernel.run(
        "torch.testing.assert_close(torch.tensor(trainer.predict(data).predictions), logits)"
    )
    loss = kernel.value("nn.functional.cross_entropy(logits, torch.tensor([1, 0] * 4)).item()")
    assert kernel.value("trainer.evaluate()['eval_loss']") == pytest.approx(loss, abs=1e-5)
    assert kernel.value("trainer.train().global_step, dist.is_initialized()") == (4, False)


@pytest.mark.thorough
def test_get_saves_a_transformers_model_as_a_folder_that_it_loads(kernel, tmp_path):
    kernel.run("""
        %%pytorchjob --as run
        import transformers as hf
        sizes = dict(hidden_size=4, intermediate_size=4, num_attention_heads=1, num_hidden_layers=1)
        model = hf.BertForMaskedLM(hf.BertConfig(vocab_size=9, **sizes))
    """)
    mltrain("get", kernel.value("run.name"), "model", "--output", tmp_path / "saved")
    kernel.run(f"saved = hf.BertForMaskedLM.from_pretrained({str(tmp_path / 'saved')!r})")
    kernel.run("torch.testing.assert_close(saved.state_dict(), model.state_dict())")
    assert kernel.value(
        "model.get_output_embeddings().weight is model.get_input_embeddings().weight"
    )

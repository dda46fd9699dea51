"""Small models for Lightning and transformers, as cells of a notebook."""

DATA = """
import copy, os, torch, torch.nn as nn, torch.nn.functional as F
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
torch.manual_seed(0)
X = torch.randn(64, 8); y = (X[:, 0] > 0).long(); data = TensorDataset(X, y)

def flat(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()])

def gap(a, b):
    return float((flat(a) - flat(b)).abs().max())

def codes(run):
    return [finding.code for finding in run.findings]
"""

LIGHTNING = """
import lightning as L

class Steps:
    def __init__(self, lr=0.1, dropout=0.0):
        super().__init__()
        self.save_hyperparameters({"lr": lr, "dropout": dropout})
        torch.manual_seed(1)
        self.net = nn.Sequential(nn.Dropout(dropout), nn.Linear(8, 2))
    def training_step(self, batch, index):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss
    def validation_step(self, batch, index):
        self.log("val_loss", F.cross_entropy(self.net(batch[0]), batch[1]))
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]

class Lit(Steps, L.LightningModule):
    pass

QUIET = dict(enable_model_summary=False, enable_progress_bar=False)
"""

TRANSFORMERS = """
import transformers
from transformers import Trainer, TrainingArguments
rows = [{"input_ids": (x[:4].abs() * 9).long(), "labels": int(label)} for x, label in data]

def bert(dropout=0.0):
    torch.manual_seed(2)
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=1,
        intermediate_size=8, hidden_dropout_prob=dropout, attention_probs_dropout_prob=0.0,
    )
    return transformers.BertForSequenceClassification(config)

def arguments(folder="out", **more):
    usual = dict(
        num_train_epochs=2, learning_rate=0.01, eval_strategy="epoch", save_strategy="no",
        logging_steps=3, disable_tqdm=True, dataloader_pin_memory=False,
    )
    return TrainingArguments(folder, **{**usual, **more})
"""

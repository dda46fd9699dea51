"""Which of the values that a trial prints or assigns is its score, and when a finding doubts it."""

import pytest

from jupyter_mltrain.runtime.events import FindingAdded, Scored
from jupyter_mltrain.runtime.objective import Objective
from jupyter_mltrain.runtime.scorer import Scorer

FOLDS = "loss: 0.30\nloss: 0.10\nloss: 0.80\n"
NAMED_FOLDS = "fold 1 loss: 0.30\nfold 2 loss: 0.10\nfold 3 loss: 0.80\n"
EPOCHS = "epoch 1 loss: 0.30\nepoch 2 loss: 0.10\nepoch 3 loss: 0.20\n"


@pytest.mark.parametrize(
    ("printed", "variable", "counts", "score", "doubt"),
    [
        (EPOCHS, None, "model", 0.2, None),
        (EPOCHS, None, "best", 0.1, None),
        (EPOCHS, 0.2003, "model", 0.2003, None),
        (EPOCHS, 0.2003, "best", 0.1, None),
        (EPOCHS, 0.1, "model", 0.1, None),
        (EPOCHS, 7.0, "model", 7.0, "The score is the value of the variable `loss`"),
        ("Epoch 1/2\n5ms/step - loss: 3\nEpoch 2/2\n1s/step - loss: 4\n", None, "model", 4, None),
        ("{'loss': 3, 'step': 10}\n{'loss': 4, 'step': 20}\n", None, "model", 4, None),
        ("[0]\tloss:3\n[1]\tloss:4\n", None, "model", 4, None),
        ("loss: 3\nfinal loss: 3\n", None, "model", 3, None),
        # The mean of the folds wins, whether or not it is printed.
        (FOLDS, 0.4, "model", 0.4, None),
        (FOLDS + "loss: 0.40\n", None, "model", 0.4, None),
        (FOLDS + "loss: 0.40\n", 0.4, "best", 0.4, None),
        (FOLDS + "mean loss: 0.40\n", 0.4, "best", 0.4, None),
        (NAMED_FOLDS + "loss: 0.40\n", 0.4, "model", 0.4, None),
        ("loss: 0.40\n" + NAMED_FOLDS, 0.4, "last", 0.4, None),
        # One fold never stands for all in silence.
        (FOLDS, None, "model", 0.8, "printed 3 times"),
        (FOLDS, None, "best", 0.1, "the best of them counts"),
        (NAMED_FOLDS, None, "last", 0.8, "printed 3 times"),
        (NAMED_FOLDS, 0.8, "model", 0.8, "printed 3 times"),
        (NAMED_FOLDS + "mean loss: 0.40\n", 0.8, "model", 0.8, "printed 3 times"),
        (EPOCHS + "epoch 1 loss: 0.90\n", None, "model", 0.9, "printed 4 times"),
        ("epoch 9\nloss: 1\nepoch 9\nloss: 2\n", None, "model", 2, "printed 2 times"),
        # Nor does one of two values on a line.
        ("train loss: 1, val loss: 2\n", None, "model", 2, "Both `train loss` and `val loss`"),
        ("epoch 1 train: loss=1 | val: loss=2\n", None, "model", 2, "Different things"),
        ("epoch 1 run loss=1 run loss=2\n", None, "model", 2, "printed 2 times"),
        ("train loss: 1.0, val loss: 2.0\n", 1.0, "model", 1, None),
    ],
)
def test_the_score_and_the_doubt(printed, variable, counts, score, doubt):
    events = []
    scorer = Scorer(Objective("loss", counts=counts), events.append)
    scorer.on_text("stdout", printed)
    scorer.on_variables({} if variable is None else {"loss": variable})

    assert scorer.conclude("worker-0", saw_everything=True) is None
    assert events[-1] == Scored(score)
    messages = [event.finding.message for event in events if isinstance(event, FindingAdded)]
    assert [doubt in message for message in messages] == ([True] if doubt else [])

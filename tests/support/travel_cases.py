"""Values that must end up the same whether a cell runs in the notebook or as a job.

Each case has a set-up, a cell and an expression to compare. All share one namespace and one job,
so their names differ. The cell runs twice, so that what has come back also goes out again.
"""

from typing import NamedTuple


class Case(NamedTuple):
    setup: str
    cell: str
    check: str


COMMON = """
import copy, warnings, numpy as np, torch, torch.nn as nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
x = torch.randn(8, 4)

def numbers(*values):
    return [torch.as_tensor(each).detach().double().round(decimals=5).tolist() for each in values]

def train(model, optimizer, rows=x):
    def closure():
        optimizer.zero_grad()
        loss = (model(rows) - 1).square().mean()
        loss.backward()
        return loss
    optimizer.step(closure)

def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
"""

CASES = {
    "kinds": Case(
        """
        kinds = [x.bfloat16(), x.T, x[:1, 1], x > 0, torch.tensor(2.5), torch.empty(0, 3),
                 torch.randn(2, dtype=torch.cfloat).conj(), torch.randn(2, dtype=torch.cdouble),
                 x.to_sparse(), x[0].expand(3, 4), x[::2, 1:], torch.ones(10**5).half(),
                 x.to(torch.float8_e4m3fn), torch.arange(3).to(torch.uint16)]
        """,
        "kinds = [each.clone() for each in kinds] + kinds[:14]",
        "[(str(t.dtype), tuple(t.shape), str(t.to_dense())) for t in kinds]",
    ),
    "attributes": Case(
        "tagged = nn.Parameter(torch.ones(2)); tagged.count, tagged.gone = 0, 1\n"
        "tag_alias = tagged",
        "tagged.count += 1; tagged.itself = tagged; vars(tagged).pop('gone', None)",
        "tag_alias.count, tag_alias.itself is tag_alias, hasattr(tag_alias, 'gone')",
    ),
    "subclasses": Case(
        """
        class Scaled(nn.Parameter):
            def __new__(cls, data, scale):
                made = super().__new__(cls, data)
                made.scale = scale
                return made
        class Traced(torch.Tensor):
            pass
        scaled, traced = Scaled(torch.ones(2), 3), torch.ones(2).as_subclass(Traced)
        """,
        "scaled.data *= scaled.scale; traced += 1; also_scaled = Scaled(scaled.data.clone(), 4)",
        "[type(t).__name__ for t in (scaled, traced, also_scaled)],"
        " scaled.tolist(), traced.tolist()",
    ),
    "views": Case(
        """
        grid = torch.zeros(3, 3); column = grid[:, 1]; unsent_row = grid[0]
        array = np.zeros(3); on_array = torch.from_numpy(array)
        """,
        "column += 1; grid *= 2; corner = grid[1:, 1:]; on_array += array.sum() + 1",
        "numbers(unsent_row, grid.add_(1), column, corner, on_array.add_(1), array)",
    ),
    "replaced_data": Case(
        "moved = nn.Parameter(torch.ones(3)); first_data = moved.data",
        "earlier_data = moved.data; moved.data = moved.data + 1",
        "numbers(moved, earlier_data, first_data)",
    ),
    "layout": Case(
        "conv = nn.Conv2d(3, 2, 2).to(memory_format=torch.channels_last)",
        "strides = conv.weight.stride(); conv.weight.data += 1",
        "strides, conv.weight.stride()",
    ),
    "tied_weights_and_buffers": Case(
        """
        tied = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
        tied[2].weight = tied[0].weight
        tied.register_buffer("seen", torch.zeros(1), persistent=False)
        tied_optimizer, tied_state = sgd(tied), tied.state_dict()
        """,
        "train(tied, tied_optimizer); tied.seen += 1",
        "tied[2].weight is tied[0].weight, list(tied.state_dict()),"
        " numbers(tied.seen, *tied_state.values())",
    ),
    "another_dtype": Case(
        "widened = nn.Linear(4, 1); widened_weight = widened.weight",
        "widened.double()",
        "widened_weight is widened.weight, str(widened_weight.dtype)",
    ),
    "gradients": Case(
        "summed = nn.Linear(4, 1); summed(x).sum().backward(); cleared = copy.deepcopy(summed)\n"
        "cleared(x).sum().backward()",
        "summed(x).sum().backward(); cleared.zero_grad()",
        "numbers(summed.weight.grad), cleared.weight.grad",
    ),
    "hooks": Case(
        """
        hooked, calls = nn.Linear(4, 2), []
        hooked.register_forward_hook(lambda module, inputs, output: output * 2)
        mask = hooked.weight.register_hook(lambda gradient: gradient * torch.eye(2, 4))
        hooked.bias.register_post_accumulate_grad_hook(lambda bias: calls.append("bias"))
        hooked_optimizer = sgd(hooked)
        hooked_optimizer.register_step_post_hook(lambda *_: calls.append("step"))
        """,
        "hooked.register_forward_hook(lambda module, inputs, output: output + 1)\n"
        "train(hooked, hooked_optimizer)",
        "[numbers(hooked(x)), mask.remove(), train(hooked, hooked_optimizer), calls,"
        " numbers(hooked.weight)]",
    ),
    "parametrizations": Case(
        """
        normed = nn.Sequential(parametrizations.weight_norm(nn.Linear(4, 4)),
                               parametrizations.spectral_norm(nn.Linear(4, 4)), nn.Linear(4, 4))
        normed_layers = list(normed)
        """,
        """
        if not parametrize.is_parametrized(normed[2]):
            parametrizations.orthogonal(normed[2])
        else:
            parametrize.remove_parametrizations(normed[0], "weight")
        train(normed, sgd(normed))
        """,
        "normed_layers == list(normed), [type(each).__name__ for each in normed],"
        " numbers(normed(x))",
    ),
    "pruning_and_old_weight_norm": Case(
        """
        with warnings.catch_warnings(action="ignore"):
            pruned = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 4)), nn.Linear(4, 4))
        """,
        """
        if prune.is_pruned(pruned):
            prune.remove(pruned[1], "weight")
        else:
            prune.l1_unstructured(pruned[1], "weight", 0.5)
        train(pruned, sgd(pruned))
        """,
        "type(pruned[1].weight).__name__, numbers(pruned(x))",
    ),
    "lazy_modules": Case(
        "lazy = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d())\n"
        "lazy_weight = lazy[0].weight",
        "lazy(x); still_lazy = nn.LazyLinear(3)",
        "lazy_weight is lazy[0].weight, str(lazy), numbers(lazy(x), still_lazy(x))",
    ),
    "recurrent": Case(
        "gru = nn.GRU(4, 2); gru_optimizer = sgd(gru)",
        "train(lambda rows: gru(rows)[0], gru_optimizer)",
        "train(lambda rows: gru(rows)[0], gru_optimizer), numbers(gru(x)[0])",
    ),
    "schedulers": Case(
        """
        timed = nn.Linear(4, 1); timed_optimizer = torch.optim.AdamW(timed.parameters())
        schedulers = [torch.optim.lr_scheduler.OneCycleLR(timed_optimizer, 0.1, total_steps=9),
                      torch.optim.lr_scheduler.LambdaLR(timed_optimizer, lambda step: 0.9**step)]
        """,
        """
        with warnings.catch_warnings(action="error"):
            train(timed, timed_optimizer)
            for scheduler in schedulers:
                scheduler.step()
        """,
        "train(timed, timed_optimizer), schedulers[0].step(), schedulers[0].get_last_lr(),"
        " numbers(timed.weight)",
    ),
    "optimizers_with_attributes": Case(
        """
        class Counting(torch.optim.SGD):
            def __init__(self, parameters):
                super().__init__(parameters, 0.1)
                self.steps = 0
            def step(self, closure):
                self.steps += 1
                return super().step(closure)
        fitted = nn.Linear(4, 1)
        counting = Counting(fitted.parameters())
        lbfgs = torch.optim.LBFGS(fitted.parameters(), 0.1, 2)
        """,
        "train(fitted, counting); train(fitted, lbfgs)",
        "train(fitted, lbfgs), counting.steps, numbers(fitted.weight)",
    ),
    "grad_scaler": Case(
        "amp = nn.Linear(4, 1); amp_optimizer = sgd(amp)\n"
        "scaler = torch.amp.GradScaler('cpu', growth_interval=2)",
        "scaler.scale(amp(x).sum()).backward(); scaler.step(amp_optimizer); scaler.update()",
        "scaler.state_dict(), numbers(amp.weight)",
    ),
    "generators": Case(
        "own = torch.Generator().manual_seed(1); own_alias = [own]\n"
        "default = torch.default_generator",
        "drawn = torch.rand(2, generator=own), torch.rand(2, generator=default), torch.rand(2)",
        "numbers(*drawn, torch.rand(2, generator=own_alias[0]), torch.rand(2))",
    ),
    "loaders": Case(
        """
        loader = DataLoader(TensorDataset(x), 4, shuffle=True, generator=torch.Generator())
        kept = DataLoader(range(4), 2, num_workers=1, persistent_workers=True,
                          generator=torch.Generator())
        """,
        "batches = list(loader); kept_batches = list(kept)",
        "numbers(*batches[0], *next(iter(loader)), *kept_batches, *kept)",
    ),
    "compiled": Case(
        """
        bare = nn.Linear(4, 1); bare_optimizer = sgd(bare)
        compiled = torch.compile(bare, backend="eager")
        @torch.compile(backend="eager")
        def doubled(rows):
            return rows * 2
        """,
        "train(compiled, bare_optimizer, doubled(x)); keys = list(compiled.state_dict())",
        "keys, compiled._orig_mod is bare, numbers(bare(doubled(x)))",
    ),
    "data_parallel_and_averages": Case(
        "parallel = nn.DataParallel(nn.Linear(4, 1))\n"
        "averaged = torch.optim.swa_utils.AveragedModel(parallel)",
        "train(parallel, sgd(parallel)); averaged.update_parameters(parallel)",
        "list(parallel.state_dict()), numbers(parallel(x), averaged(x))",
    ),
    "settings": Case(
        "torch.use_deterministic_algorithms(True); torch.backends.cudnn.benchmark = False",
        "was_deterministic = torch.are_deterministic_algorithms_enabled()\n"
        "torch.backends.cudnn.benchmark = True",
        "was_deterministic, torch.backends.cudnn.benchmark",
    ),
}
